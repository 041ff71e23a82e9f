//! The part of a section that looks across shapes: the rule, time against size, and maps.

mod curves;
mod map;

use std::collections::BTreeMap;

use tuner_core::record::NamedShape;

use super::markup::{Html, html, html_if};
use super::rule::{Choice, RuleSummary};
use super::subject::{Search, Subject};
use super::tables;
use crate::cli::output::assignments;

/// How many colours page.css has for configs.
const COLOURS: usize = 8;

/// The fewest listed shapes that are drawn against their size.
const FEWEST_SHAPES: usize = 3;

/// A measured shape.
struct Point<'a> {
    search: &'a Search,
    choice: Choice,
    time_us: f64,
    default_us: f64,
}

impl Point<'_> {
    fn speedup(&self) -> f64 {
        match self.choice {
            Choice::Default => 1.0,
            Choice::Config(_) => self.default_us / self.time_us,
        }
    }

    fn has(&self, sizes: &NamedShape) -> bool {
        (sizes.iter()).all(|(field, size)| self.search.shape.get(field) == Some(size))
    }

    /// What the pointer shows on it.
    fn tip(&self) -> Html {
        html!(
            "<title>{}: {} with {}; the default takes {}</title>",
            self.search.title(),
            self.search.show(self.time_us),
            self.search.winner().map(assignments).unwrap_or_default(),
            self.search.show(self.default_us)
        )
    }
}

impl Choice {
    fn class(self) -> String {
        match self {
            Self::Default => "plain".into(),
            Self::Config(number) => format!("c{}", number % COLOURS),
        }
    }

    /// A to Z, then A1 and so on.
    fn name(self) -> String {
        let letter = |number: usize| char::from(b'A' + (number % 26) as u8);
        match self {
            Self::Default => "default".into(),
            Self::Config(number @ ..26) => letter(number).into(),
            Self::Config(number) => format!("{}{}", letter(number), number / 26),
        }
    }

    fn chip(self) -> Html {
        html!("<b class='chip {}'>{}</b>", self.class(), self.name())
    }
}

fn points(subject: &Subject) -> Vec<Point<'_>> {
    let configs = subject.rule.iter().flat_map(|rule| &rule.configs);
    let numbers: BTreeMap<_, _> = configs.zip(0..).collect();
    let points = subject.searches.iter().filter_map(|search| {
        let winner = &search.verdict.as_ref()?.winner;
        let (time_us, default_us) = (winner.score.value, winner.default_score.value);
        (time_us > 0.0 && default_us > 0.0).then(|| Point {
            search,
            choice: match winner.config == search.default {
                true => Choice::Default,
                false => Choice::Config(numbers.get(&winner.config).copied().unwrap_or(0)),
            },
            time_us,
            default_us,
        })
    });
    points.collect()
}

/// The rule and its pictures; or, for a kernel that lists enough shapes, time against size.
pub fn part(subject: &Subject) -> Html {
    let points = points(subject);
    let Some(rule) = &subject.rule else {
        let is_drawn = points.len() >= FEWEST_SHAPES && !points[0].search.is_unitless();
        return pictures(is_drawn.then(|| curves::overall(&points)));
    };
    let slices = rule.slices.iter().map(|it| curves::along(it, &points));
    let overall = (!rule.is_all_sliced).then(|| curves::overall(&points));
    let more =
        html!("<p class='check'>There are more ranges. <code>--shape</code> picks among them.</p>");
    html!(
        "{}{}<div class='rule'><div><h4>The rule</h4><pre>{}</pre></div><div><h4>Its configs</h4>{}</div></div>\n{}{}{}",
        notes(rule),
        tiles(rule, &points),
        lines(rule),
        legend(subject, rule, &points),
        pictures(slices.chain(overall)),
        pictures(rule.maps.iter().map(|it| map::figure(it, &points))),
        html_if(rule.has_more_pictures, more)
    )
}

fn pictures(figures: impl IntoIterator<Item = Html>) -> Html {
    let figures = Html::from_iter(figures);
    let is_shown = !figures.0.is_empty();
    html_if(
        is_shown,
        html!("<div class='charts sizes'>{}</div>\n", figures),
    )
}

/// Where the rule does not serve.
fn notes(rule: &RuleSummary) -> Html {
    let limit = rule.limit.as_ref().map(|limit| {
        let (unit, name) = match limit.bytes {
            ..0x400 => (1, "bytes"),
            0x400..0x10_0000 => (1 << 10, "KiB"),
            0x10_0000..0x4000_0000 => (1 << 20, "MiB"),
            _ => (1 << 30, "GiB"),
        };
        let size = limit.bytes as f64 / f64::from(unit);
        let digits = usize::from(unit > 1);
        format!(
            "tuned only for shapes whose buffers hold up to {size:.digits$} {name}: {}",
            limit.reason
        )
    });
    let grown = "stale: the ranges have grown since the rule was fitted";
    let notes = limit.into_iter();
    let notes = notes.chain((!rule.covers_ranges).then(|| grown.into()));
    (notes.map(|text| html!("<p class='warning'>{}</p>", text))).collect()
}

/// The mean speed-up of the subject's rule, if it has one.
pub fn rule_speedup(subject: &Subject) -> Option<f64> {
    subject.rule.as_ref()?;
    geometric_mean(&points(subject))
}

fn geometric_mean<'a>(points: impl IntoIterator<Item = &'a Point<'a>>) -> Option<f64> {
    let logs = Vec::from_iter(points.into_iter().map(|it| it.speedup().ln()));
    (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp())
}

/// The geometric mean of the speed-ups, or a dash if there are none.
fn mean_speedup<'a>(points: impl IntoIterator<Item = &'a Point<'a>>) -> String {
    geometric_mean(points).map_or(tables::EMPTY_CELL.into(), |mean| format!("{mean:.2}×"))
}

fn tiles(rule: &RuleSummary, points: &[Point]) -> Html {
    let order = |a: &&Point, b: &&Point| a.speedup().total_cmp(&b.speedup());
    let (least, most) = (points.iter().min_by(order), points.iter().max_by(order));
    let mean = mean_speedup(points);
    tables::tiles([
        (
            "Speed-up",
            html!("<b class='gain'>{}</b> <small>geometric mean</small>", mean),
        ),
        ("Least", html!("<b>{}</b>", mean_speedup(least))),
        ("Greatest", html!("<b>{}</b>", mean_speedup(most))),
        ("Shapes measured", html!("<b>{}</b>", points.len())),
        (
            "Configs",
            html!(
                "<b>{}</b> <small>of {} tried</small>",
                rule.configs.len(),
                rule.configs_tried
            ),
        ),
    ])
}

fn lines(rule: &RuleSummary) -> Html {
    let line = |(test, choice): &(String, Option<Choice>)| {
        html!("{}{}\n", test, choice.map(Choice::chip).unwrap_or_default())
    };
    rule.lines.iter().map(line).collect()
}

/// A row for each config of the rule, and one for the default.
fn legend(subject: &Subject, rule: &RuleSummary, points: &[Point]) -> Html {
    let mut by_choice = BTreeMap::<_, Vec<_>>::new();
    for point in points {
        by_choice.entry(point.choice).or_default().push(point);
    }
    // A default may depend on the shape. The table has the values that do not.
    let defaults = || subject.searches.iter().map(|search| &search.default);
    let mut default = defaults().next().cloned().unwrap_or_default();
    default.retain(|name, value| defaults().all(|it| it.get(name) == Some(value)));
    let configs = (0..).map(Choice::Config).zip(&rule.configs);
    let rows = configs.chain([(Choice::Default, &default)]);
    let rows = rows.map(|(choice, config)| {
        let own = by_choice.remove(&choice).unwrap_or_default();
        html!(
            "<tr><td class='text'>{}{}<td>{}<td>{}\n",
            choice.chip(),
            tables::config_cells(&subject.params, Some(config), &default),
            own.len(),
            mean_speedup(own)
        )
    });
    let params = tables::param_headings(&subject.params);
    let heading = html!("<td>{}<th>Shapes<th>Speed-up", params);
    tables::table("configs", heading, rows)
}

/// ` at k=64, n=8`, or nothing if no field is `fixed`.
fn place(fixed: &NamedShape) -> String {
    match fixed.is_empty() {
        true => String::new(),
        false => format!(" at {}", assignments(fixed)),
    }
}
