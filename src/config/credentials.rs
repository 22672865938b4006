//! Passwords, from the file, the environment or a file of their own.

use std::path::Path;

use super::error::Result;
use super::field::{Field, Section};
use super::model::{Credentials, Secret};
use super::{Context, encoding, keys};

impl Credentials {
    pub(super) fn of(user: &str, password: Secret) -> Self {
        let user = (!matches!(user, "" | "default")).then(|| user.to_owned());
        Self { user, password }
    }
}

/// The block under `key`; failing that, twemproxy's `redis_auth`.
pub fn or_redis_auth(pool: &Section, key: &str, context: &Context) -> Result<Option<Credentials>> {
    match pool.get(key) {
        Some(block) => read(block, context).map(Some),
        None => pool.read("redis_auth", |field| {
            Ok(Credentials::of("", secret(field, field.text()?)?))
        }),
    }
}

pub fn read(block: &Field, context: &Context) -> Result<Credentials> {
    let section = block.section(&keys::CREDENTIALS)?;
    let password = password(&section, context)?;
    let user = section.read("user", Field::text)?;
    Ok(Credentials::of(user.unwrap_or_default(), password))
}

pub fn password(section: &Section, context: &Context) -> Result<Secret> {
    match ["password", "password_env", "password_file"].map(|key| section.get(key)) {
        [Some(field), None, None] => secret(field, field.text()?),
        [None, Some(field), None] => from_variable(field, context),
        [None, None, Some(field)] => from_file(field, context),
        _ => Err(section.field.error("needs one password; give exactly one of `password`, `password_env` and `password_file`")),
    }
}

fn from_variable(field: &Field, context: &Context) -> Result<Secret> {
    let name = field.text()?;
    let Some(password) = context.sources.variable(name) else {
        // Anything else may be the password itself, under the wrong key.
        let usual = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_';
        let shown = if name.bytes().all(usual) {
            name
        } else {
            "of that name"
        };
        return Err(field.error(format!(
            "no environment variable {shown} is set; set it, and give its name with no `$`"
        )));
    };
    secret(field, &password)
}

fn from_file(field: &Field, context: &Context) -> Result<Secret> {
    let text = encoding::decode(&read_file(field, context)?)
        .map_err(|_| field.error("the file is not text; save the password as UTF-8"))?;
    secret(field, text.trim_end_matches('\n'))
}

fn secret(field: &Field, password: &str) -> Result<Secret> {
    if password.is_empty() {
        return Err(field.error("the password is empty; give one, or remove the setting"));
    }
    if password.contains(['\n', '\r']) {
        return Err(field.error("the password has a line break in it; keep it to one line"));
    }
    Ok(Secret::new(password.to_owned()))
}

/// The contents of the file that `field` names.
pub fn read_file(field: &Field, context: &Context) -> Result<Vec<u8>> {
    let path = field.text()?;
    if path.contains(char::is_control) || path.contains("-----") {
        return Err(field.error("takes a file's path, not its contents; put them in a file"));
    }
    context.sources.file(Path::new(path)).map_err(|error| {
        field.error(format!(
            "cannot read {error}; check the path and its permissions"
        ))
    })
}
