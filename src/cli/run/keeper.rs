//! The process that holds the lock, and stops the job when it no longer can.

use std::io::{self, BufRead};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getppid};
use tokio::sync::mpsc;
use tokio::time::{sleep, sleep_until, timeout};

use super::claim::Claim;
use super::job::Job;
use super::lease::{Lease, Step};
use super::offshoots::Offshoots;
use super::proxies::{Failure, Grant, Proxies, Tries};
use super::record::Record;
use super::{FAILED, ROLL_CALL, SUCCEEDED, gate, status};
use crate::cli::flags::RunFlags;
use crate::cli::{block_on, complain, say};

const BETWEEN_LOCK_ROUNDS: Duration = Duration::from_millis(250);
const BETWEEN_RENEWAL_ATTEMPTS: Duration = Duration::from_millis(20);
/// A front that is silent for this long has been suspended.
const ROLL_CALL_TIME: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(10);

/// What the front says. Its death closes the channel.
enum News {
    Present,
    Started(Pid),
    Finished { succeeded: bool },
}

enum Release {
    Done,
    NotHeld,
    Failed(Failure),
}

pub fn main(flags: &RunFlags) -> Result<u8> {
    // A service manager signals every process at once; the lock must outlast the job's last work.
    SigSet::all().thread_block()?;
    let proxies = match Proxies::new(flags) {
        Ok(proxies) => proxies,
        Err(error) => {
            complain(format_args!("--url: {error}"));
            return Ok(status::REFUSED);
        }
    };
    let mut front = listen_to_front();
    let mut keeper = Keeper { flags, proxies };
    block_on(async {
        Ok(match keeper.acquire_for(&mut front).await {
            Ok(grant) => keeper.hold(grant, front).await,
            Err(status) => status,
        })
    })
}

fn listen_to_front() -> mpsc::Receiver<News> {
    let (sender, news) = mpsc::channel(2);
    std::thread::spawn(move || {
        for line in io::stdin().lock().lines().map_while(Result::ok) {
            let _ = sender.blocking_send(match line.parse() {
                Ok(leader @ 2..) => News::Started(Pid::from_raw(leader)),
                _ if line == ROLL_CALL => News::Present,
                _ if line == SUCCEEDED => News::Finished { succeeded: true },
                _ if line == FAILED => News::Finished { succeeded: false },
                _ => return,
            });
        }
    });
    news
}

struct Keeper<'a> {
    flags: &'a RunFlags,
    proxies: Proxies,
}

impl Keeper<'_> {
    /// A front that was suspended while it waited gives up its turn, and asks again on resuming.
    async fn acquire_for(&mut self, front: &mut mpsc::Receiver<News>) -> Result<Grant, u8> {
        let until = Instant::now() + self.flags.wait;
        loop {
            let mut claim = Claim::new(self.flags);
            let outcome = tokio::select! {
                outcome = self.acquire(&mut claim, until) => outcome,
                _ = front.recv() => Err(status::UNAVAILABLE),
            };
            if outcome.is_err() && claim.may_be_granted {
                self.proxies.cancel(&claim).await;
            }
            let grant = outcome?;
            say(ROLL_CALL);
            if let Ok(Some(_)) = timeout(ROLL_CALL_TIME, front.recv()).await {
                return Ok(grant);
            }
            self.release(&grant).await;
            front.recv().await.ok_or(status::UNAVAILABLE)?;
        }
    }

    /// Asks the proxies in turn, round after round while `--wait` lasts. Fails with a status.
    async fn acquire(&mut self, claim: &mut Claim, until: Instant) -> Result<Grant, u8> {
        let mut is_first_round = true;
        loop {
            let mut failures = Vec::new();
            for _ in 0..self.proxies.count() {
                match self.proxies.lock(claim, until).await {
                    Ok(Some(grant)) => return Ok(grant),
                    Ok(None) => return Err(self.busy()),
                    Err(failure) => failures.push(failure),
                }
            }
            let refused = failures.iter().all(|failure| failure.is_refusal);
            // A reply that was lost is worth one more round, even with no `--wait`.
            let must_ask_again = std::mem::take(&mut is_first_round) && claim.may_be_granted;
            if refused || (Instant::now() >= until && !must_ask_again) {
                for failure in &failures {
                    self.report(format_args!("cannot be taken through {failure}"));
                }
                return Err(status_of(refused));
            }
            sleep(BETWEEN_LOCK_ROUNDS).await;
        }
    }

    fn busy(&self) -> u8 {
        if self.flags.busy_status != 0 {
            self.report("is busy");
        }
        self.flags.busy_status
    }

    async fn hold(&mut self, mut grant: Grant, mut front: mpsc::Receiver<News>) -> u8 {
        if let Some(status) = self.reason_to_skip(&mut grant).await {
            self.release(&grant).await;
            return status;
        }
        let offshoots = Offshoots::watch(getppid());
        say(format_args!("{} {}", grant.fence, grant.token));
        let leader = match self.open_gate(&mut grant, &mut front).await {
            Ok(Some(leader)) => leader,
            Ok(None) => return self.finish(&grant).await,
            Err(cause) => {
                self.report(format_args!("was lost before the command started: {cause}"));
                self.release(&grant).await;
                return status::UNAVAILABLE;
            }
        };
        let cause = match self.renew_until_news(&mut grant, &mut front).await {
            Ok(News::Finished { succeeded: true }) => return self.succeed(&mut grant).await,
            Ok(_) => return self.finish(&grant).await,
            Err(cause) => cause,
        };
        let job = Job::new(leader, offshoots);
        stop(job, grant.lease.kill_time(Instant::now())).await;
        // Only now: a write to a full pipe or a paused terminal could wait for ever.
        self.report(format_args!(
            "was lost, so the command was stopped: {cause}"
        ));
        self.release(&grant).await;
        status::LOST
    }

    /// The exit status, if `--once` keeps the command from running.
    async fn reason_to_skip(&mut self, grant: &mut Grant) -> Option<u8> {
        self.flags.once?;
        let record = Record::new(self.flags, &self.proxies, grant);
        match self.renew_during(grant, record.exists()).await {
            Ok(is_done) => is_done.then_some(0),
            Err(failure) => {
                complain(format_args!(
                    "--once: cannot read the record through {failure}"
                ));
                Some(status_of(failure.is_refusal))
            }
        }
    }

    async fn succeed(&mut self, grant: &mut Grant) -> u8 {
        let Some(keep) = self.flags.once else {
            return self.finish(grant).await;
        };
        let record = Record::new(self.flags, &self.proxies, grant);
        let Err(failure) = self.renew_during(grant, record.write(keep)).await else {
            return self.finish(grant).await;
        };
        complain(format_args!(
            "--once: the command succeeded, but that could not be recorded through {failure}"
        ));
        match self.finish(grant).await {
            0 => status::NOT_RECORDED,
            status => status,
        }
    }

    /// For fenced work, which is safe to finish even if the lock is lost.
    async fn renew_during<T>(&mut self, grant: &mut Grant, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        tokio::select! {
            outcome = &mut work => outcome,
            _ = self.keep_renewing(grant) => work.await,
        }
    }

    /// Lets the command start, and gives its process group. `None` if the front could make none.
    async fn open_gate(
        &mut self,
        grant: &mut Grant,
        front: &mut mpsc::Receiver<News>,
    ) -> Result<Option<Pid>, String> {
        let News::Started(leader) = self.renew_until_news(grant, front).await? else {
            return Ok(None);
        };
        // The front may have paused, and clocks drift over a long wait, so the command starts on a
        // fresh lease. This also shows that renewal works before there is any work to interrupt.
        grant.lease = self.renew(&grant.token, grant.lease).await?;
        say(gate::permit(grant.lease.give_up_time()));
        Ok(Some(leader))
    }

    /// Fails, with the cause, when the job must stop.
    async fn renew_until_news(
        &mut self,
        grant: &mut Grant,
        front: &mut mpsc::Receiver<News>,
    ) -> Result<News, String> {
        tokio::select! {
            biased;
            news = front.recv() => news.ok_or_else(|| "run was killed".to_owned()),
            cause = self.keep_renewing(grant) => Err(cause),
        }
    }

    /// Returns, with the cause, only when the job must stop.
    async fn keep_renewing(&mut self, grant: &mut Grant) -> String {
        loop {
            if let Step::RestUntil(time) = grant.lease.step(Instant::now(), self.proxies.count()) {
                sleep_until(time.into()).await;
            }
            match self.renew(&grant.token, grant.lease).await {
                Ok(lease) => grant.lease = lease,
                Err(cause) => return cause,
            }
        }
    }

    /// Goes from proxy to proxy for as long as `lease` allows.
    async fn renew(&mut self, token: &str, lease: Lease) -> Result<Lease, String> {
        let mut cause = "there was no time left to renew it".to_owned();
        loop {
            let (now, proxies) = (Instant::now(), self.proxies.count());
            let by = match lease.step(now, proxies) {
                Step::RestUntil(_) => now + lease.patience(proxies),
                Step::RenewBy(time) => time,
                Step::GiveUp => return Err(cause),
            };
            match self.proxies.extend(token, by).await {
                Ok(Some(renewed)) => return Ok(lease.after(renewed)),
                Ok(None) => return Err("it was broken or released by someone else".to_owned()),
                Err(failure) => cause = format!("it could not be renewed through {failure}"),
            }
            sleep_until(by.min(Instant::now() + BETWEEN_RENEWAL_ATTEMPTS).into()).await;
        }
    }

    async fn finish(&mut self, grant: &Grant) -> u8 {
        match self.release(grant).await {
            Release::Done => {}
            Release::NotHeld => {
                self.report("was lost before the command ended");
                return status::LOST;
            }
            Release::Failed(cause) => self.report(format_args!("is left to run out: {cause}")),
        }
        0
    }

    async fn release(&mut self, grant: &Grant) -> Release {
        let mut tries = Tries::new(&self.proxies);
        let (end, patience) = (
            grant.lease.end(),
            grant.lease.patience(self.proxies.count()),
        );
        loop {
            let by = end.min(Instant::now() + patience);
            let failure = match self.proxies.unlock(grant, by).await {
                Ok(false) if !tries.has_failed() => return Release::NotHeld,
                // An earlier try may have released it, and lost its reply.
                Ok(_) => return Release::Done,
                Err(failure) if Instant::now() >= end => return Release::Failed(failure),
                Err(failure) => failure,
            };
            if let Err(failure) = tries.pause_after(failure).await {
                return Release::Failed(failure);
            }
        }
    }

    fn report(&self, what: impl std::fmt::Display) {
        complain(format_args!("lock {:?} {what}", self.flags.name));
    }
}

fn status_of(is_refusal: bool) -> u8 {
    match is_refusal {
        true => status::REFUSED,
        false => status::UNAVAILABLE,
    }
}

async fn stop(mut job: Job, kill_time: Instant) {
    if Instant::now() < kill_time {
        job.signal_all(Signal::SIGTERM);
        job.signal_all(Signal::SIGCONT);
    }
    while job.is_alive() {
        let now = Instant::now();
        if now >= kill_time {
            return job.signal_all(Signal::SIGKILL);
        }
        sleep_until(kill_time.min(now + POLL).into()).await;
    }
}
