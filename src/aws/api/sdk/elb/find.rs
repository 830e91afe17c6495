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
/// What takes fewer calls than this never lists the account, whose size is none of its business.
const WORTH_A_LISTING: usize = 4;

/// One of ELB's two listings.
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

pub struct Finder<T> {
    by_arn: Batcher<Arn, T>,
    by_name: Batcher<String, T>,
    /// How many pages the account's listing had at least, when last seen.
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
            Select::All => whole(source, select).await?,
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
            // A row can slip between two pages, and what is thought gone may be forgotten.
            arns.retain(|arn| !listing.in_one_page && !found.contains_key(arn));
        }
        let rest = those_that_exist(&arns, |some| whole(source, Select::Arns(some))).await?;
        found.extend(rest.into_iter().map(keyed));
        Ok(found)
    }

    /// Names are mostly asked about before a create, and so absent: each would take a call.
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

    /// The whole account, unless that takes more than half as many calls as the other way.
    async fn listing<S: Source<Row = T>>(
        &self,
        source: &S,
        calls_otherwise: usize,
    ) -> Result<Option<Listing<T>>> {
        let budget = calls_otherwise / 2;
        if calls_otherwise < WORTH_A_LISTING || self.pages.load(Relaxed) > budget {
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

async fn whole<S: Source>(source: &S, select: Select<'_>) -> Result<Vec<S::Row>> {
    let mut listing = Page { rows: Vec::new(), next: None };
    loop {
        let page = source.page(select, listing.next.clone()).await?;
        if !listing.append(S::ACTION, page)? {
            return Ok(listing.rows);
        }
    }
}

async fn named<S: Source>(source: &S, name: &[String]) -> Result<Vec<S::Row>> {
    match whole(source, Select::Names(name)).await {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(Vec::new()),
        other => other,
    }
}

/// Asks about the ARNs in full batches, and halves any batch that holds an absent one.
pub async fn those_that_exist<'a, T, F>(
    arns: &'a [Arn],
    ask: impl Fn(&'a [Arn]) -> F + Sync,
) -> Result<Vec<T>>
where
    F: Future<Output = Result<Vec<T>>>,
{
    let found = try_join_all(arns.chunks(ARNS_IN_A_CALL).map(|batch| halving(batch, &ask)));
    Ok(found.await?.into_iter().flatten().collect())
}

async fn halving<'a, T, F>(batch: &'a [Arn], ask: &impl Fn(&'a [Arn]) -> F) -> Result<Vec<T>>
where
    F: Future<Output = Result<Vec<T>>>,
{
    let (mut found, mut left) = (Vec::new(), vec![batch]);
    while let Some(some) = left.pop() {
        match ask(some).await {
            Ok(rows) => found.extend(rows),
            Err(error) if error.kind != ErrorKind::NotFound => return Err(error),
            Err(_) if some.len() > 1 => left.extend(some.chunks(some.len().div_ceil(2))),
            Err(_) => {}
        }
    }
    Ok(found)
}
