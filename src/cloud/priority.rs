//! Whose calls go first when the cloud's rate limit is short.

tokio::task_local! {
    static CURRENT: Priority;
}

/// The most urgent comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Endpoints,
    Edit,
    Drift,
}

impl Priority {
    /// Gives this priority to every call that `work` makes.
    pub async fn scope<T>(self, work: impl Future<Output = T>) -> T {
        CURRENT.scope(self, work).await
    }

    pub fn current() -> Self {
        CURRENT.try_with(|priority| *priority).unwrap_or(Self::Edit)
    }
}
