//! How far a burst has got, as the threads of both masters see it.

use std::sync::{Condvar, LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use crate::Result;

const PATIENCE: Duration = Duration::from_secs(180);

static PROGRESS: LazyLock<Mutex<Progress>> = LazyLock::new(Mutex::default);
static CHANGED: Condvar = Condvar::new();

#[derive(Default)]
pub struct Progress {
    /// Jobs that the relay has published below.
    pub published: usize,
    /// For each return of the burst, by its number.
    pub has_arrived: Vec<bool>,
    pub arrived: usize,
    pub repeats: usize,
    pub requests: usize,
    /// Whether the upper master withholds its answers.
    pub is_held: bool,
}

impl Progress {
    pub fn update(change: impl FnOnce(&mut Self)) {
        change(&mut PROGRESS.lock().unwrap());
        CHANGED.notify_all();
    }

    pub fn wait(what: &str, is_reached: impl Fn(&Self) -> bool) -> Result<MutexGuard<'static, Self>> {
        let progress = PROGRESS.lock().unwrap();
        let (progress, wait) =
            CHANGED.wait_timeout_while(progress, PATIENCE, |now| !is_reached(now)).unwrap();
        if wait.timed_out() {
            return Err(format!("waited in vain for {what}, after {} returns", progress.arrived).into());
        }
        Ok(progress)
    }

    pub fn note_request(&mut self, returns: &[usize]) {
        self.requests += usize::from(!returns.is_empty());
        for &number in returns {
            match std::mem::replace(&mut self.has_arrived[number], true) {
                true => self.repeats += 1,
                false => self.arrived += 1,
            }
        }
    }
}
