//! The page's tables.

use std::collections::BTreeMap;

use tuner_core::record::{Estimate, NamedConfig};
use tuner_core::trial::Outcome;

use super::analysis::Speedup;
use super::markup::{Html, html, html_if};
use super::subject::{Candidate, Search, Subject};
use super::{charts, sizes};
use crate::cli::output::assignments;

/// A longer table of trials starts folded, so that the page opens at once.
const UNFOLDED_TRIALS: usize = 500;

/// How many different messages are shown for one cause of failure.
const SHOWN_MESSAGES: usize = 3;

pub const EMPTY_CELL: &str = "–";

impl Search {
    /// The shape, as the page names it.
    pub fn title(&self) -> String {
        match self.shape.is_empty() {
            true => "any shape".into(),
            false => assignments(&self.shape),
        }
    }

    /// `None` if there is no winner but the default.
    fn speedup(&self) -> Option<Speedup> {
        let winner = &self.verdict.as_ref()?.winner;
        Speedup::of(winner.default_score, winner.score).filter(|_| winner.config != self.default)
    }

    /// The speed-up with its uncertainty, or why there is none.
    pub fn gain(&self) -> Html {
        match (self.speedup(), &self.verdict) {
            (Some(Speedup { factor, error }), _) => {
                let digits = if error < 0.005 { 3 } else { 2 };
                html!(
                    "<b class='gain'>{}×</b> <small>± {}</small>",
                    format!("{factor:.digits$}"),
                    format!("{:.digits$}", error.max(0.001))
                )
            }
            (None, Some(_)) => html!("<b>1×</b> <small>default kept</small>"),
            (None, None) if self.candidates.is_empty() => html!("<small>not tuned</small>"),
            (None, None) => html!("<small>no winner yet</small>"),
        }
    }

    /// The cells for the default's time, the winner's, the speed-up and its bar.
    fn race_cells(&self, greatest_factor: f64) -> Html {
        let Some(verdict) = &self.verdict else {
            return html!("<td>{0}<td>{0}<td>{1}<td>", EMPTY_CELL, self.gain());
        };
        let factor = self.speedup().map_or(1.0, |speedup| speedup.factor);
        html!(
            "<td>{}<td>{}<td>{}<td class='track'>{}",
            verdict.winner.default_score.score(),
            verdict.winner.score.score(),
            self.gain(),
            charts::bar(factor / greatest_factor)
        )
    }
}

fn greatest_factor<'a>(searches: impl IntoIterator<Item = &'a Search>) -> f64 {
    let speedups = searches.into_iter().filter_map(Search::speedup);
    speedups.map(|speedup| speedup.factor).fold(1.0, f64::max)
}

/// A score with its standard error, in percent.
pub fn estimate(estimate: Estimate) -> Html {
    let Estimate { value, error, .. } = estimate;
    let percent = if value > 0.0 {
        100.0 * error / value
    } else {
        0.0
    };
    let percent = format!("{:.1}", percent.max(0.1));
    html!("<b>{}</b> <small>± {}%</small>", estimate.score(), percent)
}

/// A row of figures, each under its name.
pub fn tiles(tiles: impl IntoIterator<Item = (&'static str, Html)>) -> Html {
    let tiles = tiles.into_iter();
    let tiles = tiles.map(|(name, value)| html!("<div><dt>{}<dd>{}</div>", name, value));
    html!("<dl class='tiles'>{}</dl>\n", tiles.collect::<Html>())
}

pub fn table(class: &str, heading: Html, rows: impl Iterator<Item = Html>) -> Html {
    html!(
        "<div class='scroll {}' tabindex='0'><table><thead><tr>{}<tbody>\n{}</table></div>\n",
        class,
        heading,
        rows.collect::<Html>()
    )
}

pub fn param_headings(params: &[String]) -> Html {
    let headings = params.iter();
    (headings.map(|name| html!("<th class='param'>{}", name))).collect()
}

/// A cell for each parameter, marked where it differs from the default.
pub fn config_cells(
    params: &[String],
    config: Option<&NamedConfig>,
    default: &NamedConfig,
) -> Html {
    let cell = |name| match config.and_then(|config| config.get(name)) {
        Some(value) if default.get(name) == Some(value) => html!("<td>{}", value),
        Some(value) => html!("<td><mark>{}</mark>", value),
        None => html!("<td>{}", EMPTY_CELL),
    };
    params.iter().map(cell).collect()
}

/// Every kernel, device and shape, with links to their sections. A rule has one row.
pub fn overview(subjects: &[Subject]) -> Html {
    let means = Vec::from_iter(subjects.iter().map(sizes::rule_speedup));
    let listed = subjects.iter().zip(&means).filter(|(_, it)| it.is_none());
    let greatest = greatest_factor(listed.flat_map(|(subject, _)| &subject.searches));
    let greatest = means.iter().flatten().copied().fold(greatest, f64::max);
    let rows = subjects.iter().enumerate().flat_map(|(index, subject)| {
        let row = |shape: String, cells: Html| {
            html!(
                "<tr><td class='text'><a href='#s{}'>{}</a><td class='text'>{}<td class='text'>{}{}\n",
                index,
                subject.kernel,
                subject.device.as_deref().unwrap_or(EMPTY_CELL),
                shape,
                cells
            )
        };
        let Some(mean) = means[index] else {
            let searches = subject.searches.iter();
            return Vec::from_iter(searches.map(|it| row(it.title(), it.race_cells(greatest))));
        };
        let cells = html!(
            "<td>{0}<td>{0}<td><b class='gain'>{1}×</b> <small>geometric mean</small><td class='track'>{2}",
            EMPTY_CELL,
            format!("{mean:.2}"),
            charts::bar(mean / greatest)
        );
        vec![row("all, by a rule".into(), cells)]
    });
    let heading = html!(
        "<th class='text'>Kernel<th class='text'>Device<th class='text'>Shape<th>Default<th>Tuned<th>Speed-up<td>"
    );
    table("overview", heading, rows)
}

/// The winner at each shape.
pub fn winners(subject: &Subject) -> Html {
    let greatest = greatest_factor(&subject.searches);
    // The search of a range also runs configs at shapes that get no winner.
    let is_shown = |search: &&Search| subject.rule.is_none() || search.verdict.is_some();
    let rows = subject.searches.iter().filter(is_shown).map(|search| {
        html!(
            "<tr><td class='text'>{}{}{}\n",
            search.title(),
            config_cells(&subject.params, search.winner(), &search.default),
            search.race_cells(greatest)
        )
    });
    let heading = html!(
        "<th class='text'>Shape{}<th>Default<th>Tuned<th>Speed-up<td>",
        param_headings(&subject.params)
    );
    html!(
        "<h4>Winner by shape <small><mark>marked</mark> values differ from the default</small></h4>{}",
        table("winners", heading, rows)
    )
}

fn cause(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Ok => "Passed",
        Outcome::CompileError => "Did not compile",
        Outcome::OverLimit => "Over a device limit",
        Outcome::Wrong => "Wrong output",
        Outcome::OutOfBounds => "Wrote out of bounds",
        Outcome::Crashed => "Crashed",
        Outcome::TimedOut => "Timed out",
    }
}

/// The failures by cause, commonest first; nothing if there are none.
pub fn failures(search: &Search) -> Html {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for Candidate { trial, .. } in &search.candidates {
        let outcome = trial.result.outcome;
        by_cause.entry(outcome).or_default().push(trial);
    }
    by_cause.remove(&Outcome::Ok);
    if by_cause.is_empty() {
        return Html::default();
    }
    let mut by_cause = Vec::from_iter(by_cause);
    by_cause.sort_by_key(|(_, trials)| std::cmp::Reverse(trials.len()));
    let causes = by_cause.into_iter().map(|(outcome, mut trials)| {
        let count = trials.len();
        trials.sort_by_key(|trial| &trial.result.detail);
        let mut alike: Vec<_> =
            (trials.chunk_by(|a, b| a.result.detail == b.result.detail)).collect();
        alike.sort_by_key(|trials| std::cmp::Reverse(trials.len()));
        let messages = alike.iter().take(SHOWN_MESSAGES).map(|trials| {
            let others = (trials.len() > 1).then(|| format!(" and {} more", trials.len() - 1));
            html!(
                "<p><code>{}</code>{}</p><pre>{}</pre>",
                assignments(&trials[0].config),
                others.unwrap_or_default(),
                trials[0].result.detail
            )
        });
        let rest = (alike.len() > SHOWN_MESSAGES)
            .then(|| html!("<p>The table of trials has the other messages.</p>"));
        html!(
            "<details><summary><span>{}</span><b>{}</b>{}<small>{}</small></summary>{}</details>\n",
            cause(outcome),
            count,
            charts::bar(count as f64 / search.candidates.len() as f64),
            gist(&alike[0][0].result.detail),
            messages.chain(rest).collect::<Html>()
        )
    });
    html!(
        "<div class='failures'><h4>Failures by cause</h4>{}</div>",
        causes.collect::<Html>()
    )
}

/// The line of a failure's message that says most. A compiler's first may only name a header.
fn gist(detail: &str) -> String {
    let error = detail.lines().find(|line| line.contains("error"));
    let line = error.or(detail.lines().next()).unwrap_or_default();
    line.chars().take(200).collect()
}

/// A cell that sorts by `number`, whatever unit its text has.
fn number_cell(number: Option<f64>, text: impl Fn(f64) -> String) -> Html {
    match number {
        Some(number) => html!("<td data-key='{}'>{}", number as f32, text(number)),
        None => html!("<td data-key>{}", EMPTY_CELL),
    }
}

/// Every trial, fastest first.
pub fn trials(params: &[String], search: &Search) -> Html {
    let mut ranked: Vec<_> = search.candidates.iter().zip(1..).collect();
    let rank = |candidate: &Candidate| candidate.time_us().unwrap_or(f64::INFINITY);
    ranked.sort_by(|a, b| rank(a.0).total_cmp(&rank(b.0)));
    let has_resources = ranked.iter().any(|(one, _)| one.registers.is_some());
    let default_us = search.time_of(&search.default);

    let rows = ranked.iter().map(|&(candidate, number)| {
        let (config, result) = (&candidate.trial.config, &candidate.trial.result);
        let speedup = default_us.zip(candidate.time_us());
        let speedup = speedup.map(|(default, us)| default / us);
        let registers = number_cell(candidate.registers.map(f64::from), |n| n.to_string());
        let shared = candidate.shared_bytes.map(|bytes| bytes as f64);
        let shared = number_cell(shared, |bytes| format!("{bytes} B"));
        let seconds = candidate.trial.spent_ms as f64 / 1e3;
        let tags = [
            (search.winner() == Some(config)).then_some(("winner", "winner")),
            (search.default == *config).then_some(("", "default")),
            (result.outcome != Outcome::Ok).then_some(("failed", cause(result.outcome))),
            candidate.exclusion.map(|why| ("", why)),
        ];
        let tags = tags.into_iter().flatten();
        let tags = tags.map(|(class, text)| html!("<span class='tag {}'>{}</span> ", class, text));
        html!(
            "<tr><td>{}{}{}{}{}{}<td class='text note'>{}{}\n",
            number,
            config_cells(params, Some(config), &search.default),
            number_cell(result.value, |value| search.show(value)),
            number_cell(speedup, |factor| format!("{factor:.2}×")),
            html_if(has_resources, html!("{}{}", registers, shared)),
            number_cell(Some(seconds), |s| format!("{s:.2} s")),
            tags.collect::<Html>(),
            gist(&result.detail)
        )
    });
    let heading = html!(
        "<th>#{}<th aria-sort='ascending'>{}<th>vs default{}<th>Ended at<th class='text'>Note",
        param_headings(params),
        if search.is_unitless() {
            "Metric"
        } else {
            "Time"
        },
        html_if(has_resources, html!("<th>Registers<th>Shared memory"))
    );
    html!(
        "<details class='trials' {}><summary><h4>Trials <small>{}, as timed in the search, before the final race</small></h4></summary>{}</details>",
        html_if(ranked.len() <= UNFOLDED_TRIALS, html!("open")),
        ranked.len(),
        table("sortable", heading, rows)
    )
}
