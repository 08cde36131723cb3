//! Whose boot a running device is. simbroker stops only boots that are its own.
//!
//! A boot is ours if we launched it, or if it began while a claim was on the device. With no daemon,
//! a boot may first be seen long after that claim has ended. So the device remembers the claim's
//! period until it has been looked at again. Each boot is judged once, and in doubt it is not ours.

use std::time::Duration;

use super::device::Boot;
use super::time::Timestamp;

/// File and process times are coarser than the clock.
const SLACK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ownership {
    /// Who started the present boot.
    pub owner: Owner,
    /// By which the next boot that is seen will be judged.
    pub period: ClaimPeriod,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Owner {
    /// simbroker, or the holder of a claim.
    Us,
    /// Somebody outside a claim. A device that is down has this owner too.
    #[default]
    Others,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ClaimPeriod {
    /// No claim could be behind a boot that has yet to be seen.
    #[default]
    None,
    /// A claim is live.
    Open(PeriodStart),
    /// The claim has ended, and the device has not been looked at since the time given.
    Closed(PeriodStart, Timestamp),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PeriodStart {
    pub at: Timestamp,
    /// The device was seen down, or running for us, in the period. So a boot that is found later
    /// can't be an outsider's from before the claim.
    pub was_clear: bool,
}

impl Ownership {
    pub fn is_ours(self) -> bool {
        self.owner == Owner::Us
    }

    pub fn is_claimed(self) -> bool {
        matches!(self.period, ClaimPeriod::Open(_))
    }

    /// Whether a boot of ours is running, or may be running unseen.
    pub fn may_be_ours(self) -> bool {
        self.is_ours() || self.period != ClaimPeriod::None
    }

    pub fn begin_claim(&mut self, at: Timestamp, was_clear: bool) {
        self.period = ClaimPeriod::Open(PeriodStart { at, was_clear });
    }

    /// `until` is the last moment at which the holder could have booted the device. It is `None` after
    /// a reboot: a boot that we discover later can't have been this claim's.
    pub fn end_claim(&mut self, until: Option<Timestamp>) {
        self.period = match (self.period, until) {
            (ClaimPeriod::Open(start) | ClaimPeriod::Closed(start, _), Some(until)) => {
                ClaimPeriod::Closed(start, until)
            }
            _ => ClaimPeriod::None,
        };
    }

    /// The device has been seen since its claim ended, so no later boot can be that claim's.
    pub fn forget_ended_claim(&mut self) {
        if !self.is_claimed() {
            self.period = ClaimPeriod::None;
        }
    }

    /// simbroker is starting the device. If it `knows_boot` already, that one needs no judging.
    pub fn note_launch(&mut self, knows_boot: bool) {
        self.note_clear();
        if knows_boot {
            self.owner = Owner::Us;
        }
    }

    /// The boot began after the deadline of a holder that has turned out to be gone.
    pub fn disown(&mut self) {
        self.owner = Owner::Others;
    }

    /// Judges a boot that has not been met before. `None` is a device that is down.
    pub(super) fn judge(&mut self, boot: Option<&Boot>) {
        let is_ours = boot.is_some_and(|boot| self.period.contains(boot));
        self.owner = if is_ours { Owner::Us } else { Owner::Others };
    }

    /// The device was looked at, no earlier than `at`.
    pub(super) fn note_seen(&mut self, at: Timestamp, is_down: bool) {
        if matches!(self.period, ClaimPeriod::Closed(_, until) if until < at) {
            self.period = ClaimPeriod::None;
        }
        if is_down {
            self.note_clear();
        }
    }

    fn note_clear(&mut self) {
        if let ClaimPeriod::Open(start) | ClaimPeriod::Closed(start, _) = &mut self.period {
            start.was_clear = true;
        }
    }
}

impl ClaimPeriod {
    fn contains(self, boot: &Boot) -> bool {
        let start = match self {
            Self::None => return false,
            Self::Closed(_, until) if boot.not_after > until => return false,
            Self::Open(start) | Self::Closed(start, _) => start,
        };
        // The listing behind `was_clear` may have been a little old, so the boot's own time must agree.
        let may_be_within = boot.not_after + SLACK >= start.at;
        may_be_within && (start.was_clear || boot.not_before.is_some_and(|began| began >= start.at))
    }
}
