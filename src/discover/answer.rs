//! Answers every open question at once, in as few calls as AWS allows.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hash,
    sync::Arc,
};

use futures::{
    FutureExt, StreamExt, TryStreamExt,
    future::{BoxFuture, try_join_all},
    stream,
};

use super::observed::{Listing, Observed, Table};
use crate::{
    cloud::{Cloud, CloudError, Fault, GroupSelect, InterfaceSelect, Result, Select, TagFilter},
    config::Config,
    model::{
        ServiceId, Tags,
        aws::{Arn, Balancer, GroupId, Interface, SecurityGroup, TargetGroup},
        tags,
    },
};

/// Calls in flight. The client paces them; this only bounds memory and connections.
const WIDTH: usize = 32;
/// The Tagging API takes this many values for one key.
const VALUES_IN_A_FILTER: usize = 20;

/// Files what a read returned.
type Answer = Box<dyn FnOnce(&mut Observed) + Send>;
type TableOf<K, V> = fn(&mut Observed) -> &mut Table<K, V>;

struct Round<'a, 's> {
    seen: &'s mut Observed,
    reads: Vec<BoxFuture<'a, Result<Answer>>>,
}

/// Either every question is answered, or the error says which call failed.
pub async fn all(cloud: &dyn Cloud, config: &Config, seen: &mut Observed) -> Result<()> {
    let mut round = Round { seen, reads: Vec::new() };
    round.balancers(cloud, config);
    round.target_groups(cloud);
    round.details(cloud);
    round.security_groups(cloud);
    round.network(cloud);
    let Round { seen, reads } = round;
    let answers: Vec<Answer> = stream::iter(reads).buffer_unordered(WIDTH).try_collect().await?;
    for answer in answers {
        answer(seen);
    }
    seen.answered();
    Ok(())
}

impl<'a> Round<'a, '_> {
    /// One read for all of a table's questions. `file` gets what it returned. A question that is
    /// still open after that has the empty answer.
    fn batch<K, V, T, F>(
        &mut self,
        table: TableOf<K, V>,
        read: impl FnOnce(Vec<K>) -> F,
        file: fn(&mut Observed, &[K], T),
    ) where
        K: Ord + Hash + Clone + Send + 'static,
        V: Default + 'static,
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'a,
    {
        let keys = table(self.seen).take_open();
        if keys.is_empty() {
            return;
        }
        let reading = read(keys.clone());
        let answer = move |found: T| -> Answer {
            Box::new(move |seen| {
                file(seen, &keys, found);
                for key in keys {
                    table(seen).answers.entry(key).or_default();
                }
            })
        };
        self.reads.push(async move { reading.await.map(answer) }.boxed());
    }

    /// One read for each of a table's questions. `file` makes the answer of what it returned.
    fn each<K, V, T, F>(
        &mut self,
        table: TableOf<K, V>,
        read: impl Fn(K) -> F,
        file: fn(&mut Observed, T) -> V,
    ) where
        K: Ord + Hash + Clone + Send + 'static,
        V: 'static,
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'a,
    {
        for key in table(self.seen).take_open() {
            let reading = read(key.clone());
            let answer = move |found: T| -> Answer {
                Box::new(move |seen| {
                    let value = file(seen, found);
                    table(seen).answers.insert(key, value);
                })
            };
            self.reads.push(async move { reading.await.map(answer) }.boxed());
        }
    }

    fn balancers(&mut self, cloud: &'a dyn Cloud, config: &'a Config) {
        self.batch(
            |seen| &mut seen.balancers,
            |arns| async move { cloud.balancers(Select::Arns(&arns)).await },
            |seen, _, found| file_balancers(seen, found),
        );
        self.batch(
            |seen| &mut seen.balancer_names,
            |names| async move { cloud.balancers(Select::Names(&names)).await },
            |seen, _, found| file_balancers(seen, found),
        );
        self.each(
            |seen| &mut seen.all_balancers,
            |()| cloud.balancers(Select::All),
            |seen, found| {
                let listing = Listing::of(&found);
                file_balancers(seen, found);
                listing
            },
        );
        self.batch(
            |seen| &mut seen.balancers_tagged,
            |wishes| tagged(cloud, wishes),
            |seen, _, found| seen.balancers_tagged.answers.extend(found),
        );
        self.batch(
            |seen| &mut seen.balancers_assigned,
            |services| assigned(cloud, config, services),
            |seen, _, found| seen.balancers_assigned.answers.extend(found),
        );
    }

    fn target_groups(&mut self, cloud: &'a dyn Cloud) {
        self.batch(
            |seen| &mut seen.target_groups,
            |arns| async move { cloud.target_groups(Select::Arns(&arns)).await },
            |seen, _, found| drop(file_target_groups(seen, found)),
        );
        self.batch(
            |seen| &mut seen.target_group_names,
            |names| async move { cloud.target_groups(Select::Names(&names)).await },
            |seen, _, found| drop(file_target_groups(seen, found)),
        );
        self.each(
            |seen| &mut seen.all_target_groups,
            |()| cloud.target_groups(Select::All),
            file_target_groups,
        );
    }

    fn details(&mut self, cloud: &'a dyn Cloud) {
        self.batch(
            |seen| &mut seen.tags,
            |arns| tags_of_all(cloud, arns),
            |seen, _, found| seen.tags.answers.extend(found),
        );
        self.each(|s| &mut s.listeners, |arn| async move { cloud.listeners(&arn).await }, as_it_is);
        self.each(|s| &mut s.targets, |arn| async move { cloud.targets(&arn).await }, as_it_is);
        self.each(|s| &mut s.capacity, |arn| async move { cloud.capacity(&arn).await }, as_it_is);
        self.each(
            |seen| &mut seen.attributes,
            |arn| async move { cloud.attributes(&arn).await },
            as_it_is,
        );
        self.each(
            |seen| &mut seen.certificates,
            |arn| async move { cloud.certificates(&arn).await },
            as_it_is,
        );
    }

    fn security_groups(&mut self, cloud: &'a dyn Cloud) {
        self.batch(
            |seen| &mut seen.groups,
            |ids| async move { cloud.security_groups(GroupSelect::Ids(&ids)).await },
            |seen, _, found| drop(file_groups(seen, found)),
        );
        self.batch(
            |seen| &mut seen.group_names,
            |names| async move { cloud.security_groups(GroupSelect::Names(&names)).await },
            |seen, _, found| {
                for group in &found {
                    let named = seen.group_names.answers.entry(group.name.clone()).or_default();
                    named.push(group.id.clone());
                }
                file_groups(seen, found);
            },
        );
        self.each(
            |seen| &mut seen.all_groups,
            |()| cloud.security_groups(GroupSelect::All),
            file_groups,
        );
        self.each(
            |seen| &mut seen.groups_tagged,
            |filter| async move { cloud.security_groups(GroupSelect::Tagged(&filter)).await },
            file_groups,
        );
        self.each(
            |seen| &mut seen.groups_naming,
            |id| async move { cloud.security_groups(GroupSelect::Naming(&[id])).await },
            file_groups,
        );
        self.batch(
            |seen| &mut seen.prefix_lists,
            |lists| async move { cloud.prefix_list_weights(&lists).await },
            |seen, _, found| {
                let weights = found.into_iter().map(|(list, weight)| (list, Some(weight)));
                seen.prefix_lists.answers.extend(weights);
            },
        );
    }

    fn network(&mut self, cloud: &'a dyn Cloud) {
        self.each(|seen| &mut seen.vpcs, |()| cloud.vpcs(), as_it_is);
        self.each(|seen| &mut seen.subnets, |()| cloud.subnets(), as_it_is);
        self.each(|seen| &mut seen.addresses, |()| cloud.addresses(), as_it_is);
        self.each(|seen| &mut seen.endpoint_services, |()| cloud.endpoint_services(), as_it_is);
        self.each(
            |seen| &mut seen.public_subnets,
            |vpc| async move { cloud.public_subnets(&vpc).await },
            as_it_is,
        );
        self.batch(
            |seen| &mut seen.interfaces_of,
            |ids| async move { cloud.interfaces(InterfaceSelect::OfInstances(&ids)).await },
            |seen, asked, found| {
                file_interfaces(&mut seen.interfaces_of, asked, &found, |one| &one.instance);
            },
        );
        self.batch(
            |seen| &mut seen.interfaces_with,
            |ips| async move { cloud.interfaces(InterfaceSelect::WithAddresses(&ips)).await },
            |seen, asked, found| {
                file_interfaces(&mut seen.interfaces_with, asked, &found, |one| &one.addresses);
            },
        );
        self.batch(
            |seen| &mut seen.interfaces_in,
            |ids| async move { cloud.interfaces(InterfaceSelect::InGroups(&ids)).await },
            |seen, asked, found| {
                file_interfaces(&mut seen.interfaces_in, asked, &found, |one| &one.groups);
            },
        );
    }
}

fn as_it_is<T>(_: &mut Observed, found: T) -> T {
    found
}

fn file_balancers(seen: &mut Observed, found: Vec<Balancer>) {
    for balancer in found {
        let arn = balancer.arn.clone();
        seen.balancer_names.answers.insert(arn.name().to_owned(), Some(arn.clone()));
        seen.balancers.answers.insert(arn, Some(balancer));
    }
}

fn file_target_groups(seen: &mut Observed, found: Vec<TargetGroup>) -> Vec<Arn> {
    let file = |group: TargetGroup| {
        let arn = group.arn.clone();
        seen.target_group_names.answers.insert(arn.name().to_owned(), Some(arn.clone()));
        seen.target_groups.answers.insert(arn.clone(), Some(group));
        arn
    };
    found.into_iter().map(file).collect()
}

fn file_groups(seen: &mut Observed, found: Vec<SecurityGroup>) -> Vec<GroupId> {
    let file = |group: SecurityGroup| {
        let id = group.id.clone();
        seen.groups.answers.insert(id.clone(), Some(group));
        id
    };
    found.into_iter().map(file).collect()
}

/// Files each interface under those of its keys that were asked about, which are in order.
fn file_interfaces<'i, K: Ord + Hash + Clone + 'i, I: IntoIterator<Item = &'i K>>(
    table: &mut Table<K, Vec<Arc<Interface>>>,
    asked: &[K],
    found: &'i [Arc<Interface>],
    keys: impl Fn(&'i Interface) -> I,
) {
    for interface in found {
        for key in keys(interface).into_iter().filter(|key| asked.binary_search(key).is_ok()) {
            table.answers.entry(key.clone()).or_default().push(Arc::clone(interface));
        }
    }
}

/// A resource whose tags cannot be read must not pass for one that has none.
async fn tags_of_all(cloud: &dyn Cloud, arns: Vec<Arn>) -> Result<BTreeMap<Arn, Tags>> {
    let found = cloud.tags(&arns).await?;
    match arns.iter().find(|arn| !found.contains_key(*arn)) {
        Some(arn) => Err(CloudError::new(
            Fault::NotFound,
            "elasticloadbalancing:DescribeTags",
            format!("{arn} was listed a moment ago, but is not there now"),
        )),
        None => Ok(found),
    }
}

/// For each set of tags, the load balancers that have them all. Only a full listing proves that
/// none has.
async fn tagged(cloud: &dyn Cloud, wishes: Vec<Tags>) -> Result<BTreeMap<Tags, Vec<Arn>>> {
    let filters: Vec<TagFilter> = wishes.iter().map(tags::filter).collect();
    let nominating: Vec<_> = filters.iter().map(|filter| cloud.nominate(filter)).collect();
    let nominees: Vec<Vec<Arn>> = stream::iter(nominating).buffered(WIDTH).try_collect().await?;
    let distinct: BTreeSet<Arn> = nominees.iter().flatten().cloned().collect();
    let known = cloud.tags(&Vec::from_iter(distinct)).await?;
    let mut found = BTreeMap::new();
    for (wanted, nominees) in wishes.into_iter().zip(&nominees) {
        let arns = having(&wanted, nominees.iter().filter_map(|arn| known.get_key_value(arn)));
        found.insert(wanted, arns);
    }
    if found.values().any(Vec::is_empty) {
        let all = cloud.balancers(Select::All).await?;
        let known = cloud.tags(&Vec::from_iter(all.into_iter().map(|it| it.arn))).await?;
        for (wanted, arns) in found.iter_mut().filter(|(_, arns)| arns.is_empty()) {
            *arns = having(wanted, known.iter());
        }
    }
    Ok(found)
}

fn having<'a>(wanted: &Tags, among: impl Iterator<Item = (&'a Arn, &'a Tags)>) -> Vec<Arn> {
    let matching = among.filter(|(_, tags)| tags::include(tags, wanted)).map(|(arn, _)| arn);
    BTreeSet::from_iter(matching).into_iter().cloned().collect()
}

async fn assigned(
    cloud: &dyn Cloud,
    config: &Config,
    services: Vec<ServiceId>,
) -> Result<BTreeMap<ServiceId, Vec<Arn>>> {
    let filters: Vec<TagFilter> = services
        .chunks(VALUES_IN_A_FILTER)
        .flat_map(|some| {
            let names: BTreeSet<String> = some.iter().map(ToString::to_string).collect();
            [tags::SERVICE, tags::LBC_STACK, tags::IN_TREE_SERVICE]
                .map(|key| TagFilter::from([(key.to_owned(), names.clone())]))
        })
        .collect();
    let nominees = try_join_all(filters.iter().map(|filter| cloud.nominate(filter))).await?;
    let nominees: BTreeSet<Arn> = nominees.into_iter().flatten().collect();
    let mut found: BTreeMap<ServiceId, Vec<Arn>> = BTreeMap::new();
    for (arn, tags) in cloud.tags(&Vec::from_iter(nominees)).await? {
        if let Some((cluster, service)) = tags::assignment(&tags)
            && config.is_cluster(cluster)
            && services.binary_search(&service).is_ok()
        {
            found.entry(service).or_default().push(arn);
        }
    }
    Ok(found)
}
