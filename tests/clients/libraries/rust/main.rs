use std::collections::HashMap;
use std::error::Error;
use std::time::Duration;

use rslock::{LockError, LockManager};

const TTL: Duration = Duration::from_secs(300);

fn main() -> Result<(), Box<dyn Error>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let mut manager = LockManager::new(vec![std::env::var("REDLOCK_URL")?]);
    manager.set_retry(1, Duration::from_millis(10));
    let mut locks = HashMap::new();
    for line in std::io::stdin().lines() {
        let line = line?;
        let (user, verb) = line.rsplit_once(' ').ok_or("no verb")?;
        let lock = match verb {
            "extend" => runtime.block_on(manager.extend(&locks[user], TTL)),
            "release" => {
                runtime.block_on(manager.unlock(&locks[user]));
                println!("yes");
                continue;
            }
            _ => runtime.block_on(manager.lock("lock:rslock", TTL)),
        };
        match lock {
            Ok(lock) => {
                locks.insert(user.to_owned(), lock);
                println!("yes");
            }
            Err(LockError::Unavailable) => println!("no"),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
