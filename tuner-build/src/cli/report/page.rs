//! The HTML page: a section for each kernel and device, with a part for each shape.

use std::collections::BTreeSet;

use tuner_core::record::Stop;
use tuner_core::trial::Outcome;

use super::markup::{Html, html, html_if};
use super::subject::{Search, Subject, all_trials};
use super::{charts, sizes, tables};
use crate::cli::output::time;

pub fn render(subjects: &[Subject]) -> String {
    let packages = BTreeSet::from_iter(subjects.iter().map(|subject| subject.package.as_str()));
    let kernels = subjects.iter().map(|it| (&it.package, &it.kernel));
    let devices = subjects.iter().flat_map(|it| &it.device);
    let totals = [
        count(BTreeSet::from_iter(kernels).len(), "kernel"),
        count(BTreeSet::from_iter(devices).len(), "device"),
        count(all_trials(subjects).count(), "trial"),
    ];
    let overview = tables::overview(subjects);
    let overview = html!("<section><h2>Overview</h2>{}</section>\n", overview);
    let overview = (subjects.len() > 1).then_some(overview);
    let sections = (subjects.iter().enumerate())
        .map(|(index, subject)| section(index, subject, packages.len() > 1));
    format!(
        include_str!("page.html"),
        style = include_str!("page.css"),
        script = include_str!("page.js"),
        title = html!("{}", Vec::from_iter(packages.iter().copied()).join(", ")).0,
        totals = totals.join(" · "),
        sections = overview.into_iter().chain(sections).collect::<Html>().0,
        version = env!("CARGO_PKG_VERSION"),
    )
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn warnings(texts: &[String]) -> Html {
    let texts = texts.iter();
    (texts.map(|text| html!("<p class='warning'>{}</p>", text))).collect()
}

fn section(index: usize, subject: &Subject, with_package: bool) -> Html {
    let searches = subject.searches.iter();
    let begun = searches.filter(|search| search.verdict.is_some() || !search.candidates.is_empty());
    let shapes: Vec<_> = (begun.enumerate())
        .map(|(at, search)| shape(subject, search, at == 0 && subject.rule.is_none()))
        .collect();
    let body = match (shapes.len(), &subject.rule) {
        (0, None) => html!(
            "<p class='empty'>Not tuned, so it runs its default config. \
             Run <code>cargo tuner retune</code> on a machine with its device.</p>"
        ),
        (0, Some(_)) => Html::default(),
        (_, None) => html!("{}{}", tables::winners(subject), Html::from_iter(shapes)),
        (number, Some(_)) => html!(
            "{}<details class='searches'><summary><h4>Trials by shape <small>{}</small></h4></summary>{}</details>",
            tables::winners(subject),
            count(number, "shape"),
            Html::from_iter(shapes)
        ),
    };
    html!(
        "<section id='s{}'><h2>{}{} <small>{}</small></h2>{}{}{}</section>\n",
        index,
        html_if(with_package, html!("{}/", subject.package)),
        subject.kernel,
        subject.device.as_deref().unwrap_or_default(),
        warnings(&subject.warnings),
        sizes::part(subject),
        body
    )
}

fn shape(subject: &Subject, search: &Search, is_open: bool) -> Html {
    let ending = match search.verdict.as_ref().map(|verdict| verdict.stop) {
        Some(Stop::Exhausted) => "tried every valid config",
        Some(Stop::Converged) => "stopped when more trials were unlikely to pay",
        Some(Stop::Trials) => "reached its limit of trials",
        Some(Stop::Budget) => "spent its budget",
        Some(Stop::Interrupted) => "was interrupted",
        None => "has not ended",
    };
    let compiler_without_flags = search.compiler.split(" -").next().unwrap_or_default();
    let tags = [
        (!search.warnings.is_empty()).then_some("not final"),
        (search.checks.confirmed == Some(false)).then_some("not confirmed"),
        (search.checks.reusable == Some(false)).then_some("this shape only"),
    ];
    let tags = tags.into_iter().flatten();
    let tags = tags.map(|text| html!("<span class='tag stale'>{}</span>", text));
    let notes = search.checks.notes().into_iter();
    let notes = notes.map(|text| html!("<p class='check'>The winner is {}</p>", text));
    let origin = if search.is_shipped { "bundle" } else { "cache" };
    let details = match search.candidates.is_empty() {
        true => html!(
            "<p class='empty'>Only the winner is known here. \
             <code>cargo tuner export --trials</code> puts the trials in a bundle too.</p>"
        ),
        false => html!(
            "{}{}{}",
            charts::all(&subject.params, search),
            tables::failures(search),
            tables::trials(&subject.params, search)
        ),
    };
    html!(
        "<details class='shape' {}><summary><h3>{}</h3><small>The search {} · <span title='{}'>{}</span> · from the {}</small>{}</summary>\
         {}{}{}{}</details>\n",
        if is_open { "open" } else { "" },
        search.title(),
        ending,
        search.compiler,
        compiler_without_flags,
        origin,
        tags.collect::<Html>(),
        warnings(&search.warnings),
        tiles(search),
        notes.collect::<Html>(),
        details
    )
}

/// The main figures of one search.
fn tiles(search: &Search) -> Html {
    let mut tiles = vec![("Speed-up", search.gain())];
    if let Some(verdict) = &search.verdict {
        tiles.push(("Tuned", tables::estimate(verdict.winner.score)));
        tiles.push(("Default", tables::estimate(verdict.winner.default_score)));
    }
    if !search.candidates.is_empty() {
        let outcomes = search.candidates.iter().map(|one| one.trial.result.outcome);
        let failed = match outcomes.filter(|&outcome| outcome != Outcome::Ok).count() {
            0 => "none".into(),
            count => count.to_string(),
        };
        let trials = html!(
            "<b>{}</b> <small>({} failed)</small>",
            search.candidates.len(),
            failed
        );
        tiles.push(("Trials", trials));
    }
    if search.spent_ms > 0 {
        let spent = time(search.spent_ms as f64 * 1e3);
        tiles.push(("Time spent", html!("<b>{}</b>", spent)));
    }
    tables::tiles(tiles)
}
