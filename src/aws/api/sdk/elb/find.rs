//! Finds load balancers and target groups in the fewest calls.
//!
//! ELB fails a whole call for one absent name or ARN, and does not say which it was.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use futures::future::try_join_all;

use crate::{
    aws::{
        api::{
            Select,
            sdk::{action::Action, batch::Batcher, client::Page},
        },
        model::Arn,
    },
    cloud::{ErrorKind, Result},
};

const ARNS_IN_A_CALL: usize = 20;
/// A look-up that takes fewer calls than this never lists the account. The cost of a small look-up
/// must not depend on the size of the account.
const MIN_CALLS_FOR_LISTING: usize = 4;

/// A paged Describe call of ELB, for either load balancers or target groups.
pub trait Source: Sync {
    type Row: Clone + Send + Sync;
    const ACTION: Action;

    fn arn(row: &Self::Row) -> &Arn;

    fn page(
        &self,
        select: Select<'_>,
        marker: Option<String>,
    ) -> impl Future<Output = Result<Page<Self::Row>>> + Send;
}

/// A batcher for the look-ups of one kind of ELB resource, by ARN or by name.
pub struct Finder<T> {
    by_arn: Batcher<Arn, T>,
    by_name: Batcher<String, T>,
    /// The account's listing had at least this many pages when it was last read.
    pages: AtomicUsize,
}

impl<T> Default for Finder<T> {
    fn default() -> Self {
        Self { by_arn: Batcher::default(), by_name: Batcher::default(), pages: AtomicUsize::new(1) }
    }
}

impl<T: Clone + Send + Sync> Finder<T> {
    pub async fn find<S: Source<Row = T>>(&self, source: &S, select: Select<'_>) -> Result<Vec<T>> {
        Ok(match select {
            Select::All => all_pages(source, select).await?,
            Select::Arns(arns) => {
                let found = self.by_arn.get(arns, |arns| self.with_arns(source, arns));
                found.await?.into_values().collect()
            }
            Select::Names(names) => {
                let found = self.by_name.get(names, |names| self.with_names(source, names));
                found.await?.into_values().collect()
            }
        })
    }

    async fn with_arns<S: Source<Row = T>>(
        &self,
        source: &S,
        mut arns: Vec<Arn>,
    ) -> Result<BTreeMap<Arn, T>> {
        let keyed = |row: T| (S::arn(&row).clone(), row);
        let mut found = BTreeMap::new();
        if let Some(listing) = self.listing(source, arns.len().div_ceil(ARNS_IN_A_CALL)).await? {
            found.extend(listing.rows.into_iter().map(keyed));
            // A listing can miss a row between two pages, and lbctl may forget a resource that
            // seems to be gone. So only a listing of one page proves that an ARN is absent.
            arns.retain(|arn| !listing.in_one_page && !found.contains_key(arn));
        }
        let rest = those_that_exist(&arns, |batch| all_pages(source, Select::Arns(batch))).await?;
        found.extend(rest.into_iter().map(keyed));
        Ok(found)
    }

    /// Finds resources by name. Names are mostly looked up before a create, so most are absent, and
    /// without a listing each takes a call of its own.
    async fn with_names<S: Source<Row = T>>(
        &self,
        source: &S,
        names: Vec<String>,
    ) -> Result<BTreeMap<String, T>> {
        let rows = match self.listing(source, names.len()).await? {
            Some(listing) => listing.rows,
            None => {
                let each = names.chunks(1).map(|name| named(source, name));
                try_join_all(each).await?.into_iter().flatten().collect()
            }
        };
        Ok(rows.into_iter().map(|row| (S::arn(&row).name().to_owned(), row)).collect())
    }

    /// Lists the whole account, unless that takes more than half of `calls_otherwise`.
    async fn listing<S: Source<Row = T>>(
        &self,
        source: &S,
        calls_otherwise: usize,
    ) -> Result<Option<Listing<T>>> {
        let budget = calls_otherwise / 2;
        if calls_otherwise < MIN_CALLS_FOR_LISTING || self.pages.load(Relaxed) > budget {
            return Ok(None);
        }
        let mut listing = Page { rows: Vec::new(), next: None };
        for pages in 1..=budget {
            let page = source.page(Select::All, listing.next.clone()).await?;
            if !listing.append(S::ACTION, page)? {
                self.pages.store(pages, Relaxed);
                return Ok(Some(Listing { rows: listing.rows, in_one_page: pages == 1 }));
            }
        }
        self.pages.store(budget + 1, Relaxed);
        Ok(None)
    }
}

struct Listing<T> {
    rows: Vec<T>,
    in_one_page: bool,
}

async fn all_pages<S: Source>(source: &S, select: Select<'_>) -> Result<Vec<S::Row>> {
    let mut listing = Page { rows: Vec::new(), next: None };
    loop {
        let page = source.page(select, listing.next.clone()).await?;
        if !listing.append(S::ACTION, page)? {
            return Ok(listing.rows);
        }
    }
}

async fn named<S: Source>(source: &S, name: &[String]) -> Result<Vec<S::Row>> {
    match all_pages(source, Select::Names(name)).await {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(Vec::new()),
        other => other,
    }
}

/// Reads the ARNs in full batches, and halves any batch that holds an absent one.
pub async fn those_that_exist<'a, T, F>(
    arns: &'a [Arn],
    ask: impl Fn(&'a [Arn]) -> F + Sync,
) -> Result<Vec<T>>
where
    F: Future<Output = Result<Vec<T>>>,
{
    let found = try_join_all(arns.chunks(ARNS_IN_A_CALL).map(|batch| read_by_halving(batch, &ask)));
    Ok(found.await?.into_iter().flatten().collect())
}

async fn read_by_halving<'a, T, F>(
    batch: &'a [Arn],
    ask: &impl Fn(&'a [Arn]) -> F,
) -> Result<Vec<T>>
where
    F: Future<Output = Result<Vec<T>>>,
{
    let (mut found, mut left) = (Vec::new(), vec![batch]);
    while let Some(batch) = left.pop() {
        match ask(batch).await {
            Ok(rows) => found.extend(rows),
            Err(error) if error.kind != ErrorKind::NotFound => return Err(error),
            Err(_) if batch.len() > 1 => left.extend(batch.chunks(batch.len().div_ceil(2))),
            Err(_) => {}
        }
    }
    Ok(found)
}
