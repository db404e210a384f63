//! The keys under which hits are counted.

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::Entry;
use nanolimit::{Key, KeyWriter};

use crate::config::Rule;

/// Every sidecar that shares a Redis must agree on these.
pub enum Counter<'a> {
    Rule { rule: &'a Rule, entries: &'a [Entry] },
    Override { domain: &'a str, count: u32, entries: &'a [Entry] },
}

impl Key for Counter<'_> {
    fn write_key(&self, out: &mut KeyWriter) {
        match *self {
            Self::Rule { rule, entries } => {
                rule.id().write_key(out);
                for (entry, is_apart) in entries.iter().zip(&rule.counts_apart) {
                    is_apart.then_some(&entry.value).write_key(out);
                }
            }
            // Overrides may share a quota, so the count is what keeps them apart.
            Self::Override { domain, count, entries } => {
                (domain, count).write_key(out);
                entries.iter().for_each(|entry| (&entry.key, &entry.value).write_key(out));
            }
        }
    }
}
