//! HTML that no text enters unescaped.

use std::fmt::Display;

/// A piece of a page. It has no `Display`, which is how [`html!`] tells it from text.
#[derive(Default)]
pub struct Html(pub(super) String);

/// What can stand in a template, between tags or in a quoted attribute.
pub trait Fragment {
    fn markup(&self) -> String;
}

impl Fragment for Html {
    fn markup(&self) -> String {
        self.0.clone()
    }
}

impl<T: Display> Fragment for T {
    fn markup(&self) -> String {
        let mut markup = String::new();
        for c in self.to_string().chars() {
            match c {
                '&' | '<' | '>' | '"' | '\'' => markup += &format!("&#{};", u32::from(c)),
                _ if c.is_control() && !c.is_whitespace() => markup.push('\u{fffd}'),
                _ => markup.push(c),
            }
        }
        markup
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(pieces: I) -> Self {
        Self(pieces.into_iter().map(|piece| piece.0).collect())
    }
}

/// `format!` that escapes all but [`Html`]. `concat!` keeps a template from capturing variables,
/// which would pass by the escaping.
macro_rules! html {
    ($template:literal $(, $value:expr)* $(,)?) => {
        $crate::cli::report::markup::Html(format!(
            concat!($template)
            $(, $crate::cli::report::markup::Fragment::markup(&$value))*
        ))
    };
}
pub(super) use html;

/// `html` if `is_shown`, else nothing.
pub fn html_if(is_shown: bool, html: Html) -> Html {
    Html::from_iter(is_shown.then_some(html))
}
