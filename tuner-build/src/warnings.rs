//! The warnings that a kernel's results call for.

use std::collections::BTreeSet;

use tuner_core::plan::Plan;
use tuner_core::rule::SizeLimit;
use tuner_engine::winners::KnownWinner;

use crate::known_results::KnownResults;
use crate::spec::Spec;
use crate::{cut_short, no_effect, unused_steps};

/// All that a build or `retune` warns of once the kernel is tuned.
pub(crate) fn after_tuning(spec: &Spec, plan: &Plan, results: &KnownResults) -> Vec<String> {
    let winners = results.winners();
    let mut warnings = of_winners(&winners);
    let cut_short = cut_short::warning(plan, &results.studies, &winners);
    // What makes a check empty, such as a table of zeros, also lets the compiler drop a parameter
    // that would matter. And the values that a search had no time for may matter.
    if warnings.is_empty() && cut_short.is_none() {
        warnings = no_effect::warnings(spec, plan, &results.studies);
    }
    warnings.extend(cut_short);
    warnings.extend(unused_steps::warnings(plan, &results.studies));
    for own in winners.chunk_by(|a, b| a.device() == b.device()) {
        let limit = own[0]
            .rule
            .as_ref()
            .and_then(|it| it.record.rule.limit.as_ref());
        warnings.extend(limit.map(|limit| {
            let (id, device) = (plan.id(), &own[0].device().name);
            format!("on {device}, `{id}` is {}", describe_limit(limit))
        }));
    }
    warnings
}

/// How far a rule's ranges are tuned, and why no further.
pub(crate) fn describe_limit(SizeLimit { bytes, reason }: &SizeLimit) -> String {
    let size = match *bytes as f64 / f64::from(1 << 20) {
        mib @ 1024.0.. => format!("{:.1} GiB", mib / 1024.0),
        mib @ 1.0.. => format!("{mib:.1} MiB"),
        _ => format!("{bytes} bytes"),
    };
    format!("tuned only where its buffers hold at most {size} together: {reason}")
}

/// The warnings that one kernel's `winners` hold. One that stands at several shapes or on several
/// devices is given once, with a count of the others.
pub(crate) fn of_winners<'w, 'a: 'w>(
    winners: impl IntoIterator<Item = &'w KnownWinner<'a>>,
) -> Vec<String> {
    let mut groups: Vec<(&str, Vec<&KnownWinner>)> = Vec::new();
    for winner in winners {
        let Some(text) = winner.verdict.winner.warning.as_deref() else {
            continue;
        };
        let mut known = groups.iter_mut();
        match known.find(|(first, _)| words(first).eq(words(text))) {
            Some((_, alike)) => alike.push(winner),
            None => groups.push((text, vec![winner])),
        }
    }
    let message = |(text, alike): (&str, Vec<&KnownWinner>)| {
        let shapes = BTreeSet::from_iter(alike.iter().map(|it| &it.shape)).len();
        let devices = BTreeSet::from_iter(alike.iter().map(|it| it.device())).len();
        let more = |place, all, noun| match all - 1 {
            0 => None,
            1 => Some(format!("{place} 1 more {noun}")),
            others => Some(format!("{place} {others} more {noun}s")),
        };
        let others = [more("at", shapes, "shape"), more("on", devices, "device")];
        match Vec::from_iter(others.into_iter().flatten()).join(" and ") {
            others if others.is_empty() => text.to_owned(),
            others => format!("{text} (the same {others})"),
        }
    };
    groups.into_iter().map(message).collect()
}

/// The words of a warning without its numbers, which differ from shape to shape.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with(|c: char| !c.is_ascii_digit()))
}
