//! Which master to believe in, given what each Sentinel says. Pure.
//!
//! The report with the highest configuration epoch wins, so a Sentinel that is dead, frozen or
//! behind the others misleads nobody. Epochs start again when an operator sets the Sentinels up
//! anew. That shows as a report which changes without a higher epoch, and a majority then wins.

use crate::backend::Error;
use crate::config::Address;

#[derive(Debug, Clone, PartialEq)]
pub struct Report {
    pub epoch: u64,
    pub address: Address,
}

#[derive(Debug)]
pub struct Reports {
    sentinels: Vec<Sentinel>,
    believed: Option<Report>,
}

#[derive(Debug, Clone, Default)]
struct Sentinel {
    report: Option<Report>,
    /// Set while it does not answer. Its report then counts for nothing.
    error: Option<Error>,
    /// Its report has changed with no rise of the epoch, and has not been followed yet.
    was_set_up_anew: bool,
    /// Its report is from before the others were set up anew, so its epoch says nothing.
    is_outdated: bool,
}

impl Sentinel {
    fn current(&self) -> Option<&Report> {
        self.report.as_ref().filter(|_| self.error.is_none())
    }
}

impl Reports {
    pub fn new(sentinels: usize) -> Self {
        Self {
            sentinels: vec![Sentinel::default(); sentinels],
            believed: None,
        }
    }

    pub fn record(&mut self, index: usize, report: Result<Report, Error>) {
        let sentinel = &mut self.sentinels[index];
        sentinel.error = report.as_ref().err().cloned();
        let Ok(report) = report else {
            return;
        };
        if let Some(before) = sentinel.report.replace(report.clone())
            && before != report
        {
            sentinel.was_set_up_anew = report.epoch <= before.epoch;
            sentinel.is_outdated = false;
        }
        let is_higher = |believed: &Report| report.epoch > believed.epoch;
        if !sentinel.is_outdated && self.believed.as_ref().is_none_or(is_higher) {
            self.believed = Some(report);
        } else if self.overrules(&report) {
            for sentinel in &mut self.sentinels {
                sentinel.was_set_up_anew = false;
                sentinel.is_outdated = sentinel.report.as_ref() != Some(&report);
            }
            self.believed = Some(report);
        }
    }

    /// Whether a report is to be believed although its epoch is no higher.
    fn overrules(&self, report: &Report) -> bool {
        let agreeing = || {
            self.sentinels
                .iter()
                .filter(|s| s.current() == Some(report))
        };
        let (count, all) = (agreeing().count(), self.sentinels.len());
        count == all || count > all / 2 && agreeing().any(|s| s.was_set_up_anew)
    }

    pub fn address(&self) -> Option<&Address> {
        self.believed.as_ref().map(|report| &report.address)
    }

    /// `None` while a first answer may still come.
    pub fn master(&self) -> Option<Result<Address, Error>> {
        if let Some(address) = self.address() {
            return Some(Ok(address.clone()));
        }
        let error = |sentinel: &Sentinel| sentinel.error.as_ref().map(Error::to_string);
        let errors: Vec<_> = self.sentinels.iter().map(error).collect::<Option<_>>()?;
        let text = format!("No Sentinel names a master: {}", errors.join(", "));
        Some(Err(Error::Sentinel(text)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(epoch: u64, port: u16) -> Report {
        let host = "db".to_owned();
        let address = Address::Tcp { host, port };
        Report { epoch, address }
    }

    #[test]
    fn the_highest_epoch_wins_until_all_agree_on_a_lower_one() {
        let mut reports = Reports::new(2);
        reports.record(0, Err(Error::Closed));
        assert_eq!(reports.master(), None);
        reports.record(1, Ok(at(5, 2)));
        reports.record(1, Err(Error::Closed));
        reports.record(0, Ok(at(4, 1)));
        assert_eq!(reports.master(), Some(Ok(at(5, 2).address)));
        reports.record(0, Ok(at(0, 3)));
        reports.record(1, Ok(at(0, 3)));
        assert_eq!(reports.master(), Some(Ok(at(0, 3).address)));
    }

    fn after(reports: &[(usize, Report)]) -> Option<Address> {
        let mut all = Reports::new(3);
        for (sentinel, report) in reports {
            all.record(*sentinel, Ok(report.clone()));
        }
        all.address().cloned()
    }

    #[test]
    fn a_majority_that_is_only_behind_is_not_followed() {
        let reports = [(1, at(0, 1)), (0, at(1, 2)), (2, at(0, 1)), (1, at(0, 1))];
        assert_eq!(after(&reports), Some(at(1, 2).address));
    }

    #[test]
    fn a_majority_that_was_set_up_again_is_followed_for_good() {
        let mut reports = vec![(0, at(5, 1)), (1, at(5, 1)), (2, at(5, 1)), (1, at(0, 2))];
        assert_eq!(after(&reports), Some(at(5, 1).address));
        reports.extend([(2, at(0, 2)), (0, at(5, 1))]);
        assert_eq!(after(&reports), Some(at(0, 2).address));
        reports.extend([(2, at(1, 3)), (0, at(5, 1))]);
        assert_eq!(after(&reports), Some(at(1, 3).address));
    }
}
