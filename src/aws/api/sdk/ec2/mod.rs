//! Calls EC2 for security groups, and for the network around a load balancer.

mod decode;
mod network;
mod security_groups;

use aws_sdk_ec2::types::Filter;

/// One call takes this many filter values. lbctl asks for ids through filters, because a filter
/// leaves out an absent resource, whereas a list of ids fails the call.
const VALUES_IN_A_CALL: usize = 200;
const PAGE: i32 = 1000;

fn filter(name: &str, values: impl IntoIterator<Item = impl ToString>) -> Filter {
    let values = values.into_iter().map(|value| value.to_string());
    Filter::builder().name(name).set_values(Some(values.collect())).build()
}

/// Returns one filter for each call that it takes to ask about all of the values.
fn filters(name: &str, values: &[impl ToString]) -> Vec<Filter> {
    let texts = |some: &[_]| some.iter().map(ToString::to_string).collect::<Vec<_>>();
    values.chunks(VALUES_IN_A_CALL).map(|some| filter(name, texts(some))).collect()
}
