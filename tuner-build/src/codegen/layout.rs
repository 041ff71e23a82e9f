//! Indents and wraps code by rustfmt's rules, since rustfmt may not be installed.

use std::fmt::Display;

const LINE_WIDTH: usize = 100;
/// The widest content that stays on one line, for arguments and arrays.
const LIST_WIDTH: usize = 60;
/// The same for a struct's fields.
const RECORD_WIDTH: usize = 18;
const INDENT: &str = "    ";

/// Text that may enclose a list. The list goes on one line if it fits, else on a line for each item.
pub(super) struct Code {
    open: String,
    items: Vec<Code>,
    close: String,
    width: usize,
}

impl<T: Into<String>> From<T> for Code {
    fn from(text: T) -> Self {
        Self::list(text.into(), Vec::<Self>::new(), "", 0)
    }
}

impl Code {
    fn list<T: Into<Code>>(
        open: String,
        items: impl IntoIterator<Item = T>,
        close: &str,
        width: usize,
    ) -> Self {
        Self {
            open,
            items: items.into_iter().map(Into::into).collect(),
            close: close.into(),
            width,
        }
    }

    /// `function(arguments)`
    pub fn call<T: Into<Code>>(function: &str, arguments: impl IntoIterator<Item = T>) -> Self {
        Self::list(format!("{function}("), arguments, ")", LIST_WIDTH)
    }

    /// `head(parameters) -> result`
    pub fn signature<T: Into<Code>>(
        head: &str,
        parameters: impl IntoIterator<Item = T>,
        result: &str,
    ) -> Self {
        let close = format!(") -> {result}");
        Self::list(format!("{head}("), parameters, &close, LINE_WIDTH)
    }

    /// `[items]`
    pub fn array<T: Into<Code>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::list("[".into(), items, "]", LIST_WIDTH)
    }

    /// `{items}`, for a `use`.
    pub fn braces<T: Into<Code>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::list("{".into(), items, "}", LINE_WIDTH)
    }

    /// `&[items]`
    pub fn slice<T: Into<Code>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::array(items).between("&", "")
    }

    /// `Name { field: value }`
    pub fn record<T: Into<Code>>(
        name: &str,
        fields: impl IntoIterator<Item = (impl Display, T)>,
    ) -> Self {
        let fields = fields
            .into_iter()
            .map(|(field, value)| value.into().between(&format!("{field}: "), ""));
        Self::list(format!("{name} {{"), fields, "}", RECORD_WIDTH)
    }

    /// The code with text on either side.
    pub fn between(mut self, before: &str, after: &str) -> Self {
        self.open.insert_str(0, before);
        self.close.push_str(after);
        self
    }

    fn on_one_line(&self) -> Option<String> {
        let items: Option<Vec<_>> = self.items.iter().map(Self::on_one_line).collect();
        let items = items?.join(", ");
        let is_padded = self.open.ends_with(" {") && !items.is_empty();
        let space = if is_padded { " " } else { "" };
        let lone_item = self.items.len() == 1 && self.width == LIST_WIDTH;
        (lone_item || items.len() <= self.width)
            .then(|| format!("{}{space}{items}{space}{}", self.open, self.close))
    }
}

/// Collects indented lines of Rust.
#[derive(Default)]
pub(super) struct Writer {
    text: String,
    depth: usize,
}

impl Writer {
    /// A writer for the content of a block that is `depth` levels deep.
    pub fn indented(depth: usize) -> Self {
        let text = String::new();
        Self { text, depth }
    }

    /// Appends the text of `other`, with its own indentation.
    pub fn append(&mut self, other: Self) {
        self.text += &other.text;
    }

    /// Each line of `text`, indented.
    pub fn line(&mut self, text: impl AsRef<str>) {
        for line in text.as_ref().lines() {
            self.verbatim(line);
        }
    }

    /// `text` with only its first line indented.
    pub fn verbatim(&mut self, text: &str) {
        if !text.is_empty() {
            self.text += &INDENT.repeat(self.depth);
        }
        self.text += text;
        self.text.push('\n');
    }

    /// An empty line, except at the start of a block.
    pub fn gap(&mut self) {
        if !self.text.ends_with("{\n") {
            self.text.push('\n');
        }
    }

    /// `text`, after an empty line.
    pub fn paragraph(&mut self, text: impl AsRef<str>) {
        self.gap();
        self.line(text);
    }

    /// `head = value;`
    pub fn assign(&mut self, head: impl Display, value: impl Into<Code>) {
        self.code(value.into().between(&format!("{head} = "), ";"));
    }

    /// `code`, wrapped where it is too wide.
    pub fn code(&mut self, mut code: Code) {
        let room = LINE_WIDTH.saturating_sub(self.depth * INDENT.len());
        if let Some(line) = code
            .on_one_line()
            .filter(|line| line.len() <= room || code.items.is_empty())
        {
            return self.verbatim(&line);
        }
        let shares_brackets =
            matches!(&code.items[..], [item] if code.width == LIST_WIDTH && !item.items.is_empty());
        if shares_brackets {
            return self.code(code.items.remove(0).between(&code.open, &code.close));
        }
        self.verbatim(&code.open);
        self.depth += 1;
        for item in code.items {
            self.code(item.between("", ","));
        }
        self.depth -= 1;
        self.verbatim(&code.close);
    }

    /// `head { body }`
    pub fn block(&mut self, head: impl Into<Code>, body: impl FnOnce(&mut Self)) {
        self.code(head.into().between("", " {"));
        let start = self.text.len();
        self.indent(body);
        if self.text.len() == start {
            self.text.insert(start - 1, '}');
        } else {
            self.verbatim("}");
        }
    }

    /// What `body` writes, one level deeper.
    pub fn indent(&mut self, body: impl FnOnce(&mut Self)) {
        self.depth += 1;
        body(self);
        self.depth -= 1;
    }

    pub fn finish(self) -> String {
        self.text
    }
}
