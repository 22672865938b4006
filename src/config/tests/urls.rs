//! URLs are read as the `url` crate reads them, which is how the first release read them.

use percent_encoding::percent_decode_str;
use proptest::prelude::*;
use url::{Host, Url};

use crate::config::address::parse_line;
use crate::config::{Address, Credentials, Secret};

#[derive(Debug, PartialEq)]
struct Meaning {
    address: Address,
    name: String,
    credentials: Option<Credentials>,
    wants_tls: bool,
    wants_db_zero: bool,
}

fn ours(text: &str) -> Option<Meaning> {
    let line = parse_line(text).ok()?;
    Some(Meaning {
        address: line.address,
        name: line.name,
        credentials: line.credentials,
        wants_tls: line.wants_tls,
        wants_db_zero: line.wants_db_zero,
    })
}

fn by_the_url_crate(text: &str) -> Option<Meaning> {
    let url = Url::parse(text).ok()?;
    let path = url.path().trim_start_matches('/');
    let is_usable = matches!(url.scheme(), "redis" | "rediss")
        && matches!((url.query(), url.fragment(), path), (None, None, "" | "0"));
    let host = match url.host().filter(|_| is_usable)? {
        Host::Ipv6(address) => format!("[{address}]"),
        host => host.to_string(),
    };
    let decode = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    let credentials = match (url.username(), url.password()) {
        ("", None) => None,
        (user, password) => Some(Credentials::of(
            &decode(user)?,
            Secret::new(decode(password?)?),
        )),
    };
    Some(Meaning {
        credentials,
        wants_tls: url.scheme() == "rediss",
        wants_db_zero: path == "0",
        ..ours(&format!("{host}:{}:1", url.port().unwrap_or(6379)))?
    })
}

#[test]
fn every_mix_of_odd_parts_means_the_same() {
    let parts = [
        "redis:// REDISS:// http:// redis:/// redis:x://",
        " @ :@ u@ u:@ :p@ default:p@ u:p:q@ u@v:p@q@ %75:%2F%zz%@ :%ff@ é:[\\]^|é@ u:p/q@ u:p#@",
        " h H.example. a_b-c 010.1 0x7f.1 é h%41 a[b] [::1] [0:0::00A] [::ffff:1.2.3.4] [::01.2.3.4] [1:2:3:4:5:6:7::] [::1%25lo] [::1]x [::1 ::1 []",
        " : :0 :1 :00000080 :11211 :65535 :65536 :+1 :1:2",
        " / // /0 //0 /0/ /00 /1 /%30 /. /0/. /./0 /1/../0 /0/%2E%2e /..//0 /0//.. /0? # \\0",
    ];
    let urls = parts.iter().fold(vec![String::new()], |starts, choices| {
        let longer = |start| choices.split(' ').map(move |end| format!("{start}{end}"));
        starts.iter().flat_map(longer).collect()
    });
    let mut accepted = 0;
    for url in &urls {
        let meaning = ours(url);
        assert_eq!(meaning, by_the_url_crate(url), "{url}");
        accepted += usize::from(meaning.is_some());
    }
    assert!(accepted > 5_000, "only {accepted} were accepted");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3_000))]

    #[test]
    fn random_urls_mean_the_same(
        url in r"rediss?://([!-~é]{0,4}:[!-~é]{0,6}@)?([a-c.%:@-]{1,4}|\[([0-9a-fA-F]{0,4}:){2,7}([0-9a-f]{0,5}|[0-2]{1,3}(\.[0-2]{1,3}){3})\])(:[0-9]{0,5})?(/(0|x|\.|\.\.|%2e|)){0,4}"
    ) {
        prop_assert_eq!(ours(&url), by_the_url_crate(&url));
    }
}
