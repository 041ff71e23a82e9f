//! The text of an index, in the oldest format that holds it.

use std::collections::HashMap;

use serde_json::{Value, json};
use tuner_core::record::{SpaceSummary, Verdict};

use super::formats::{
    self, First, FirstShape, InSpace, MAX_FIRST_MIB, Scores, Second, SecondSearch, SharedVerdict,
};
use super::index::{Index, Search, ShapeResult};

/// The longest list or table that stays on one line.
const LINE_WIDTH: usize = 100;

pub(super) fn of(index: &Index) -> String {
    let first = first(index).map(|first| with_checksum(1, json!(first)));
    let first = first.filter(|text| text.len() <= MAX_FIRST_MIB << 20);
    first.unwrap_or_else(|| with_checksum(2, json!(second(index))))
}

/// `None` if format 1 cannot hold it, or is sure to be too large.
fn first(index: &Index) -> Option<First> {
    if index.rule.is_some() || index.trials.len() > 1 {
        return None;
    }
    let (mut shapes, mut room) = (Vec::new(), MAX_FIRST_MIB << 20);
    for search in &index.searches {
        for result in &search.shapes {
            let shape = FirstShape {
                shape: result.shape.clone(),
                tools: search.tools.clone(),
                verdict: result.verdict.clone(),
            };
            room = room.checked_sub(serde_json::to_vec(&shape).ok()?.len())?;
            shapes.push(shape);
        }
    }
    shapes.sort_by(|a, b| a.shape.cmp(&b.shape));
    Some(First {
        kernel: index.kernel.clone(),
        device: index.device.clone(),
        sources: index.sources.clone(),
        shapes,
        binaries: index.binaries.clone(),
        trials: index.trials.first().cloned(),
    })
}

fn second(index: &Index) -> Second {
    Second {
        kernel: index.kernel.clone(),
        device: index.device.clone(),
        sources: index.sources.clone(),
        range_search: index.rule.clone(),
        searches: index.searches.iter().map(grouped).collect(),
        binaries: index.binaries.clone(),
        trials: index.trials.clone(),
    }
}

/// A search, with its shapes under the spaces and verdicts that they share.
fn grouped(search: &Search) -> SecondSearch {
    let (mut spaces, mut unfinished) = (Vec::<InSpace>::new(), Vec::new());
    let mut positions = HashMap::new();
    for ShapeResult { shape, verdict } in &search.shapes {
        let Some(verdict) = verdict else {
            unfinished.push(shape.clone());
            continue;
        };
        let known = spaces.iter().position(|it| it.space == verdict.space);
        let in_space = known.unwrap_or_else(|| {
            let (space, verdicts) = (verdict.space.clone(), Vec::new());
            spaces.push(InSpace { space, verdicts });
            spaces.len() - 1
        });
        let (verdicts, shared) = (&mut spaces[in_space].verdicts, shared_part(verdict));
        let at = positions.entry((in_space, shared.to_string()));
        let at = *at.or_insert_with(|| {
            verdicts.push(SharedVerdict {
                verdict: shared,
                shapes: Vec::new(),
            });
            verdicts.len() - 1
        });
        verdicts[at].shapes.push(Scores {
            shape: shape.clone(),
            time: verdict.winner.score,
            default_time: verdict.winner.default_score,
        });
    }
    SecondSearch {
        tools: search.tools.clone(),
        spaces,
        unfinished,
    }
}

/// See [`SharedVerdict::verdict`].
fn shared_part(verdict: &Verdict) -> Value {
    let mut value = json!(Verdict {
        space: SpaceSummary::default(),
        ..verdict.clone()
    });
    for (object, name) in [
        ("", "space"),
        ("/winner", "time"),
        ("/winner", "default_time"),
    ] {
        let fields = value.pointer_mut(object).and_then(Value::as_object_mut);
        fields.and_then(|fields| fields.remove(name));
    }
    value
}

fn with_checksum(format: u32, mut value: Value) -> String {
    value.sort_all_objects();
    let mut body = String::new();
    lay_out(&value, Some(0), &mut body);
    let fields = body.strip_prefix('{').expect("an index is an object");
    let with = |checksum: &str| {
        format!("{{\n  \"format\": {format},\n  \"checksum\": \"{checksum}\",{fields}\n")
    };
    with(&formats::checksum(&with("")))
}

/// Adds JSON to `text`: at `depth`, or on one line. Short lists and tables stay whole, so that a config
/// is one line of a diff, and so do a shape's [`Scores`].
fn lay_out(value: &Value, depth: Option<usize>, text: &mut String) {
    let (open, close, items): (_, _, Vec<_>) = match value {
        Value::Array(items) => ('[', ']', items.iter().map(|item| (None, item)).collect()),
        Value::Object(fields) => ('{', '}', fields.iter().map(|(k, v)| (Some(k), v)).collect()),
        scalar => return text.push_str(&scalar.to_string()),
    };
    let is_scores = || value["shape"].is_object() && value["time"].is_object();
    let depth = depth.filter(|_| room_after(value, LINE_WIDTH).is_none() && !is_scores());
    let margin = depth.map(|depth| format!("\n{}", "  ".repeat(depth)));
    text.push(open);
    for (at, (key, item)) in items.into_iter().enumerate() {
        text.push_str(if at == 0 { "" } else { "," });
        match &margin {
            Some(margin) => text.extend([margin, "  "]),
            None => text.push_str(if at == 0 { "" } else { " " }),
        }
        if let Some(key) = key {
            text.extend([&json!(key).to_string(), ": "]);
        }
        lay_out(item, depth.map(|depth| depth + 1), text);
    }
    text.extend(margin);
    text.push(close);
}

/// What `value` on one line leaves of `room`, if it fits. It reads no more than fits.
fn room_after(value: &Value, room: usize) -> Option<usize> {
    // Each item comes with two more characters: a comma and a space, or the brackets.
    match value {
        Value::Array(items) if !items.is_empty() => {
            (items.iter()).try_fold(room, |room, item| room_after(item, room.checked_sub(2)?))
        }
        Value::Object(fields) if !fields.is_empty() => {
            fields.iter().try_fold(room, |room, (key, item)| {
                room_after(item, room.checked_sub(json!(key).to_string().len() + 4)?)
            })
        }
        other => room.checked_sub(other.to_string().len()),
    }
}
