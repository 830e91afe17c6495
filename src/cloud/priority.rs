//! Decides which calls go first when calls have to wait for the cloud's rate limit.

tokio::task_local! {
    static CURRENT: Priority;
}

/// The priority of a call to the cloud. The most urgent variant comes first.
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

    /// Returns the priority of the enclosing [`Self::scope`], or `Edit` outside any scope.
    pub fn current() -> Self {
        CURRENT.try_with(|priority| *priority).unwrap_or(Self::Edit)
    }
}
