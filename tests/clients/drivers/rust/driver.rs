#[path = "../../../../examples/rust/lock.rs"]
mod lock;

use std::thread::{self, JoinHandle};
use std::{env, io};

use lock::{Lease, LockError};

struct Driver {
    client: redis::Client,
    lease: Option<Lease>,
    started: Option<JoinHandle<Result<Lease, LockError>>>,
}

impl Driver {
    fn serve(&mut self, words: &[&str]) -> Result<String, LockError> {
        let number = |index: usize| words[index].parse::<u64>().unwrap();
        let acquisition = || {
            let (client, name) = (self.client.clone(), words[1].to_owned());
            let (ttl, wait) = (number(2), number(3));
            move || Lease::acquire(&client, &name, ttl, wait)
        };
        match words[0] {
            "acquire" => self.lease = Some(acquisition()()?),
            "start" => {
                self.started = Some(thread::spawn(acquisition()));
                return Ok("started".into());
            }
            "join" => self.lease = Some(self.started.take().unwrap().join().unwrap()?),
            "extend" => self.lease.as_mut().unwrap().extend(number(1))?,
            "release" => {
                self.lease.take().unwrap().release()?;
                return Ok("released".into());
            }
            _ => {}
        }
        let lease = self.lease.as_ref().unwrap();
        let remaining = lease.remaining().as_millis();
        Ok(format!("held {} {} {remaining}", lease.token, lease.fence))
    }
}

fn main() {
    let mut driver = Driver {
        client: redis::Client::open(env::var("REDLOCK_URL").unwrap()).unwrap(),
        lease: None,
        started: None,
    };
    for line in io::stdin().lines() {
        match driver.serve(&line.unwrap().split('\t').collect::<Vec<_>>()) {
            Ok(answer) => println!("{answer}"),
            Err(LockError::Busy) => println!("busy"),
            Err(LockError::NoQuorum(_)) => println!("noquorum"),
            Err(LockError::Lost) => println!("lost"),
            Err(error) => println!("error {error}"),
        }
    }
}
