//! A winner that a program found by re-tuning at run time. docs/recovery.md describes the format.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::device::Device;
use crate::record::{NamedBound, NamedConfig, NamedShape};
use crate::rule::StoredRule;

/// The winner of one re-tune at one shape. Entries of every release must stay readable.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    /// The device.
    pub device: Device,
    /// The shape.
    pub shape: NamedShape,
    /// The config.
    pub config: NamedConfig,
    /// Its time, in microseconds.
    pub time_us: f64,
    /// The default's time, in microseconds.
    pub default_time_us: f64,
    /// Whether it passed its checks at other shapes.
    #[serde(rename = "lendable")]
    pub reusable: bool,
    /// The constraints at that time. It is reused for other shapes only while the spec has them
    /// all.
    #[serde(default)]
    pub constraints: BTreeSet<String>,
    /// The digest of its binary.
    pub digest: String,
    /// Its function's symbol.
    pub symbol: String,
    /// The winner that the build had embedded. A later build with another winner overrides the entry.
    pub replaces: Option<String>,
    /// The crash suspects at that time. The entry is dropped once one of them is cleared.
    pub suspects: Vec<String>,
    /// A digest of the outside headers that the program was built with. A build with others drops
    /// the entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub headers: Option<String>,
    /// Where it is reused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bounds: Vec<NamedBound>,
    /// The kernel's `same_across` at that time. A build with another drops the entry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub same_across: Vec<String>,
}

/// The rule that one re-tune found, with its winners. It is used whole or not at all.
#[derive(Serialize, Deserialize)]
pub struct RuleEntry {
    /// The rule.
    pub rule: StoredRule,
    /// The winners at its measured shapes. Their own `replaces` is not used.
    pub winners: Vec<Entry>,
    /// The digest of the rule that the build had embedded. A later build with another rule
    /// overrides the entry.
    pub replaces: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::Entry;
    use crate::record::decode;

    #[test]
    fn an_entry_of_version_1_opens() {
        let entry: Entry = decode(include_bytes!("fixture/v1.retuned")).unwrap();
        assert_eq!(entry.shape["n"], 8192);
        assert_eq!(entry.config["METHOD"].to_string(), "bisect");
        assert_eq!(entry.suspects, ["METHOD = direct"]);
    }
}
