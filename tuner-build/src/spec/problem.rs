//! A mistake in a spec, and how it is shown.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

/// A range of bytes in the spec's text.
pub(super) type Span = Range<usize>;

pub(super) type Parsed<T> = Result<T, Problem>;

/// What is wrong, where, and what to do.
#[derive(Debug)]
pub(super) struct Problem {
    pub span: Span,
    pub message: String,
    pub help: String,
}

impl Problem {
    pub fn new(span: &Span, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            span: span.clone(),
            message: message.into(),
            help: help.into(),
        }
    }

    /// `name` is none of `known`.
    pub fn unknown(span: &Span, what: &str, name: &str, known: &[&str]) -> Self {
        let message = format!("unknown {what} `{name}`");
        Self::new(span, message, suggest(name, known))
    }

    /// The same problem, with other advice.
    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self::new(&self.span, self.message, help)
    }

    /// The diagnostic, for a spec that is called `file` and holds `text`.
    pub fn render(&self, file: &str, text: &str) -> String {
        let mut start = self.span.start.min(text.len());
        while !text.is_char_boundary(start) {
            start -= 1;
        }
        // A long list is marked on its first line alone.
        let line = text[start..].lines().next().unwrap_or("");
        let mut end = self.span.end.clamp(start, start + line.len());
        while !text.is_char_boundary(end) {
            end += 1;
        }
        let is_label = self.help.starts_with("did you mean");
        let mark = AnnotationKind::Primary
            .span(start..end)
            .label(is_label.then_some(&*self.help));
        let help = (!is_label && !self.help.is_empty()).then(|| Level::HELP.message(&self.help));
        let report = Level::ERROR
            .primary_title(&self.message)
            .element(Snippet::source(text).path(file).annotation(mark))
            .elements(help);
        Renderer::plain().render(&[report])
    }
}

/// How many of something a spec may have, and what an error calls them.
pub(super) struct Limit(pub usize, pub &'static str);

impl Limit {
    pub fn check(&self, span: &Span, count: usize) -> Parsed<()> {
        let Self(most, things) = *self;
        if count <= most {
            return Ok(());
        }
        let help = format!("the limit is {most}");
        Err(Problem::new(span, format!("too many {things}"), help))
    }
}

/// The word of `known` that `word` is a likely typo of, or else a list of them.
pub(super) fn suggest(word: &str, known: &[&str]) -> String {
    match nearest(word, known) {
        Some(near) => format!("did you mean `{near}`?"),
        None if known.is_empty() => "none is defined".to_owned(),
        None => format!("use one of `{}`", known.join("`, `")),
    }
}

pub(super) fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let most = (word.len() + 1) / 3;
    let word = word.to_lowercase();
    let distance = |other: &str| edits(word.as_bytes(), other.to_lowercase().as_bytes());
    known
        .iter()
        .filter(|other| word.len() <= 64 && other.len().abs_diff(word.len()) <= most)
        .map(|&other| (distance(other), other))
        .filter(|&(distance, _)| distance <= most)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, other)| other)
}

/// How many insertions, deletions, changes and swaps turn `a` into `b`.
fn edits(a: &[u8], b: &[u8]) -> usize {
    let mut cost = vec![vec![0; b.len() + 1]; a.len() + 1];
    for i in 0..=a.len() {
        for j in 0..=b.len() {
            cost[i][j] = if i == 0 || j == 0 {
                i + j
            } else if i > 1 && j > 1 && a[i - 1] != b[j - 1] && [a[i - 1], a[i - 2]] == b[j - 2..j]
            {
                cost[i - 2][j - 2] + 1
            } else {
                let change = cost[i - 1][j - 1] + usize::from(a[i - 1] != b[j - 1]);
                change.min(cost[i - 1][j] + 1).min(cost[i][j - 1] + 1)
            };
        }
    }
    cost[a.len()][b.len()]
}
