//! Ctrl-C, and the signal with which CI systems cancel a job.

use tokio_util::sync::CancellationToken;

use super::{Status, terminal};

/// From now on the first signal cancels the token, and the second ends the process.
pub fn watch() -> CancellationToken {
    let stop = CancellationToken::new();
    // Where signals cannot be caught they end the process, which the next run recovers from.
    let Ok(mut signals) = Signals::catch() else { return stop };
    let first = stop.clone();
    tokio::spawn(async move {
        signals.next().await;
        terminal::note(
            "\nStopping once the writes in hand have ended. Press Ctrl-C again to quit now.",
        );
        first.cancel();
        signals.next().await;
        std::process::exit(Status::Failed as i32);
    });
    stop
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn catch() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn catch() -> std::io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
