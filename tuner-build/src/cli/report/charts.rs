//! The charts of one search.
//!
//! They are drawn in percent of their box, so that they fill any width and their text keeps its size.

use std::collections::BTreeSet;

use super::analysis::{self, Influence};
use super::axis::{Axis, Unit};
use super::markup::{Html, html, html_if};
use super::subject::Search;
use crate::cli::output::time;

const BINS: usize = 25;

/// All three, or nothing if no candidate passed.
pub fn all(params: &[String], search: &Search) -> Html {
    let mut times: Vec<f64> = search.passed().map(|(_, us)| us).collect();
    times.sort_by(f64::total_cmp);
    if times.is_empty() {
        return Html::default();
    }
    let unit = if search.is_unitless() {
        Unit::Bare
    } else {
        Unit::Time
    };
    let axis = Axis::around(&times, unit);
    html!(
        "<div class='charts'>{}{}{}</div>\n",
        progress(search, &axis),
        spread(search, &axis, &times),
        influences(params, search)
    )
}

/// A horizontal bar that fills `part` of its track.
pub fn bar(part: f64) -> Html {
    let percent = (100.0 * part).round();
    html!(
        "<span class='bar'><i style='width:{}%'></i></span>",
        percent
    )
}

pub fn figure(title: &str, content: Html, caption: Html) -> Html {
    html!(
        "<figure><h4>{}</h4>{}<figcaption>{}</figcaption></figure>\n",
        title,
        content,
        caption
    )
}

/// `x` and `y` are the ticks. `shapes` stretch over a square of 100 by 100; `marks` keep their size.
pub fn plot(
    description: &str,
    x: &[(f64, String)],
    y: &[(f64, String)],
    shapes: Html,
    marks: Html,
) -> Html {
    let rows = y.iter().map(|(at, label)| {
        html!(
            "<line x2='100%' y1='{0}%' y2='{0}%'/><text class='y' x='-8' y='{0}%'>{1}</text>",
            from_top(*at),
            label
        )
    });
    let columns = x.iter().map(|(at, label)| {
        html!(
            "<text class='x' x='{}%' y='100%' dy='18'>{}</text>",
            at,
            label
        )
    });
    html!(
        "<div class='plot'><svg role='img' aria-label='{}'>{}<line class='base' x2='100%' y1='100%' y2='100%'/>\
         <svg viewBox='0 0 100 100' preserveAspectRatio='none'>{}</svg>{}</svg></div>",
        description,
        rows.chain(columns).collect::<Html>(),
        shapes,
        marks
    )
}

pub fn from_top(percent: f64) -> f32 {
    (100.0 - percent) as f32
}

fn scale_note(axis: &Axis) -> &'static str {
    if axis.is_log { " Log scale." } else { "" }
}

fn progress(search: &Search, y: &Axis) -> Html {
    let x = Axis::up_to(search.spent_ms as f64 * 1e3);
    let place = |(ms, us): (f64, f64)| (x.percent(ms * 1e3), from_top(y.percent(us)));
    let points = || {
        let passed = search.passed();
        passed.map(|(candidate, us)| (candidate.trial.spent_ms as f64, us))
    };
    // One path of empty strokes with round ends is far lighter than thousands of circles.
    let dots: BTreeSet<_> = (points().map(place))
        .map(|(x, y)| format!("M{x} {y}h.001"))
        .collect();
    let records = analysis::records(points());
    let steps = records.iter().enumerate().map(|(index, &record)| {
        let (x, y) = place(record);
        match index {
            0 => format!("M{x} {y}"),
            _ => format!("H{x}V{y}"),
        }
    });
    let shapes = html!(
        "<path class='dots' d='{}'/><path class='best' d='{}H100'/>",
        String::from_iter(dots),
        String::from_iter(steps)
    );
    let default = search.time_of(&search.default).map(|us| {
        html!(
            "<g class='default'><line x2='100%' y1='{0}%' y2='{0}%'/>\
             <text x='100%' y='{0}%' dy='-6' text-anchor='end'>default</text></g>",
            from_top(y.percent(us))
        )
    });
    let (last_ms, _) = records[records.len() - 1];
    let caption = html!(
        "Each dot is a candidate. The fastest came after {} of {}.{}",
        time(last_ms * 1e3),
        time(search.spent_ms as f64 * 1e3),
        scale_note(y)
    );
    let description = "The candidates' scores against the time spent tuning";
    let marks = default.unwrap_or_default();
    let plot = plot(description, &x.ticks(), &y.ticks(), shapes, marks);
    figure("Best so far", plot, caption)
}

/// A histogram of `times`, which are sorted.
fn spread(search: &Search, x: &Axis, times: &[f64]) -> Html {
    let width = 100.0 / BINS as f64;
    let bin = |us: &f64| (x.percent(*us) / width) as usize;
    let bins: Vec<_> = times.chunk_by(|a, b| bin(a) == bin(b)).collect();
    let most = bins.iter().map(|bin| bin.len()).max().unwrap_or(1);
    // The top is left to the markers' labels.
    let height = |count: usize| (800.0 * count as f64 / most as f64).round() / 10.0;
    let bars = bins.iter().map(|members| {
        html!(
            "<rect x='{}' y='{}' width='{}' height='{}'><title>{} from {} to {}</title></rect>",
            bin(&members[0]) as f64 * width + 0.25,
            from_top(height(members.len())),
            width - 0.5,
            height(members.len()),
            members.len(),
            search.show(members[0]),
            search.show(members[members.len() - 1])
        )
    });
    let winner = search.winner().filter(|&winner| *winner != search.default);
    let markers = [
        ("winner", winner, 10),
        ("default", Some(&search.default), 24),
    ];
    let markers = markers.into_iter().filter_map(|(name, config, baseline)| {
        let at = x.percent(search.time_of(config?)?);
        let (anchor, gap) = if at < 70.0 { ("start", 6) } else { ("end", -6) };
        Some(html!(
            "<g class='{0}'><line x1='{1}%' x2='{1}%' y1='{2}' y2='100%'/>\
             <text x='{1}%' y='{3}' dx='{4}' text-anchor='{5}'>{0}</text></g>",
            name,
            at,
            baseline - 10,
            baseline,
            gap,
            anchor
        ))
    });
    let counts = BTreeSet::from([0, most / 2, most]).into_iter();
    let counts: Vec<_> = counts.map(|n| (height(n), n.to_string())).collect();
    let caption = html!(
        "Candidates by score: fastest {}, median {}, slowest {}.{}",
        search.show(times[0]),
        search.show(tuner_search::statistics::median(times)),
        search.show(times[times.len() - 1]),
        scale_note(x)
    );
    let description = "A histogram of the candidates' scores";
    let plot = plot(
        description,
        &x.ticks(),
        &counts,
        bars.collect(),
        markers.collect(),
    );
    figure("Spread of all candidates", plot, caption)
}

fn influences(params: &[String], search: &Search) -> Html {
    let influence = |name: &String| {
        let passed = search.passed();
        Influence::of(passed.filter_map(|(one, us)| Some((one.trial.config.get(name)?, us))))
    };
    let mut ranked: Vec<_> = (params.iter())
        .filter_map(|name| Some((name, influence(name)?)))
        .collect();
    ranked.sort_by(|a, b| b.1.share.total_cmp(&a.1.share));
    // Bars compare the parameters, but small shares should not look large.
    let full_bar = ranked.iter().map(|(_, one)| one.share).fold(0.25, f64::max);
    let rows = ranked.iter().map(|(name, Influence { share, fastest })| {
        let percent = (100.0 * share).round();
        let best = html!("<b>{}</b> is best on average", fastest);
        html!(
            "<tr><th scope='row'>{}<td>{}<td>{}%<td>{}",
            name,
            bar(share / full_bar),
            percent,
            html_if(percent > 0.0, best)
        )
    });
    let content = match ranked.is_empty() {
        true if params.len() == 1 => html!("<p class='empty'>{} is the only one.</p>", params[0]),
        true => html!("<p class='empty'>Too few candidates have a value in common to tell.</p>"),
        false => html!(
            "<table class='influences'>{}</table>",
            rows.collect::<Html>()
        ),
    };
    let caption = html!(
        "Share of the variance of the log score that each explains alone. The rest is interplay and noise."
    );
    figure("Which parameters matter", content, caption)
}
