//! What a buffer holds in tuning: its `fill`, or one for each field of its structs.

use tuner_core::plan::{Element, Field, Fill, ValueType};

use super::files::Files;
use super::literal;
use super::node::{Node, Value};
use super::problem::{Limit, Parsed};
use super::space::{SpaceTable, Uses};

const MAX_EXPRESSIONS: Limit = Limit(1024, "items in a list with expressions");
const MAX_FIELDS: Limit = Limit(256, "fields in a buffer's struct");

const FORM_KEYS: [&str; 3] = ["uniform", "expr", "file"];

/// Reads the fills of one argument.
pub(super) struct Reader<'a> {
    /// The argument's table.
    pub table: &'a Node,
    pub space: &'a SpaceTable,
    pub files: &'a mut Files,
    /// What it holds where the spec does not say.
    pub unspecified: Unspecified,
}

/// What a buffer holds where the spec does not say.
#[derive(Clone, Copy)]
pub(super) enum Unspecified {
    /// It is not filled.
    Nothing,
    Zeros,
    /// Random floats. Integers need a `fill`.
    Random,
    /// Random floats, and zeros for integers, which `prepare` writes.
    Prepared,
}

/// The one type of all the scalars in `ty`, if they have one.
pub(super) fn only_element(ty: &ValueType) -> Option<Element> {
    match ty {
        ValueType::Scalar(element) => Some(*element),
        ValueType::Array(item, _) => only_element(item),
        _ => {
            let mut elements = ty.fields().map(|(.., ty)| only_element(ty));
            let first = elements.next()?;
            first.filter(|_| elements.all(|other| other == first))
        }
    }
}

/// Whether `node` gives a fill for each field of `ty`, in place of one for all.
pub(super) fn is_by_field(node: &Node, ty: &ValueType) -> bool {
    let is_field = |key: &str| !FORM_KEYS.contains(&key) || ty.fields().any(|it| it.1 == key);
    matches!(ty, ValueType::Struct(..))
        && (node.entries()).is_ok_and(|entries| entries.iter().any(|it| is_field(&it.key)))
}

impl Reader<'_> {
    /// The fill that `node` gives to `name`, whose values are `element`s and make up `item`s.
    pub fn fill(
        &mut self,
        node: Option<&Node>,
        name: &str,
        element: Element,
        item: &ValueType,
    ) -> Parsed<Option<Fill>> {
        Ok(Some(match (node, self.unspecified) {
            (Some(node), _) => self.given(node, element, item)?,
            (None, Unspecified::Nothing) => return Ok(None),
            (None, Unspecified::Random | Unspecified::Prepared) if element.is_float() => {
                Fill::Unspecified
            }
            (None, Unspecified::Zeros | Unspecified::Prepared) => {
                Fill::Constant(vec![0; element.size()])
            }
            (None, Unspecified::Random) => {
                let field = name.rsplit_once('.').map(|(_, field)| field);
                let help = match field {
                    Some(field) => format!(
                        "give each integer field one, as in `fill = {{ {field} = {{ uniform = [0, 16] }} }}`, or have `prepare` write the buffer"
                    ),
                    None => "random indices would crash a kernel or let it skip its work; say what it \
                             holds, as in `fill = { uniform = [0, \"n\"] }` or `fill = { expr = \"i\" }`"
                        .into(),
                };
                let message = format!("the integer input `{name}` needs a `fill`");
                return Err(self.table.problem(message, help));
            }
        }))
    }

    /// The fields of the buffer `name`, which holds structs of the type `ty`.
    pub fn fields(&mut self, name: &str, ty: &ValueType) -> Parsed<Vec<Field>> {
        let (node, mut fields) = (self.table.get("fill"), Vec::new());
        let listed = node.and_then(|node| node.list().ok());
        if node.is_some() {
            self.unspecified = match (listed, self.unspecified) {
                (Some(_), _) => Unspecified::Zeros,
                (_, Unspecified::Nothing) => Unspecified::Random,
                (_, other) => other,
            };
        }
        self.add_fields(node.filter(|_| listed.is_none()), name, 0, ty, &mut fields)?;
        let structs = listed
            .map(|items| literal::samples(items, ty))
            .transpose()?;
        for field in &mut fields {
            field.name.drain(..=name.len());
            if let Some(bytes) = &structs {
                let own = |item: &[u8]| {
                    item[field.offset..][..field.count * field.element.size()].to_vec()
                };
                field.fill = Some(Fill::Literal(
                    bytes.chunks(ty.size()).flat_map(own).collect(),
                ));
            }
        }
        Ok(fields)
    }

    fn add_fields(
        &mut self,
        node: Option<&Node>,
        name: &str,
        offset: usize,
        ty: &ValueType,
        fields: &mut Vec<Field>,
    ) -> Parsed<()> {
        let by_field = node.filter(|node| is_by_field(node, ty));
        match (ty, only_element(ty)) {
            (ValueType::Struct(..), _) => {
                if let Some(table) = by_field {
                    table.only(&Vec::from_iter(ty.fields().map(|it| it.1)))?;
                }
                for (at, field, ty) in ty.fields() {
                    let node = by_field.map_or(node, |table| table.get(field));
                    self.add_fields(node, &format!("{name}.{field}"), offset + at, ty, fields)?;
                }
            }
            (ValueType::Array(item, count), None) => {
                for at in 0..*count {
                    let start = offset + at * item.size();
                    self.add_fields(node, &format!("{name}.{at}"), start, item, fields)?;
                }
            }
            (_, element) => {
                let element = element.expect("a buffer's struct has no pointer");
                MAX_FIELDS.check(&self.table.span, fields.len() + 1)?;
                fields.push(Field {
                    name: name.into(),
                    offset,
                    element,
                    count: ty.size() / element.size(),
                    fill: self.fill(node, name, element, &ValueType::Scalar(element))?,
                });
            }
        }
        Ok(())
    }

    fn given(&mut self, node: &Node, element: Element, item: &ValueType) -> Parsed<Fill> {
        const FORMS: &str = "a number, a list, `{ uniform = [low, high] }`, `{ expr = \"i\" }` \
                             or `{ file = \"x.npy\" }`";
        let entries = match &node.value {
            Value::Text(..) => return Err(node.mismatch(FORMS)),
            Value::List(items) => return self.list(node, items, element, item),
            Value::Table(entries) => entries,
            _ => return literal::scalar(node, element).map(Fill::Constant),
        };
        node.only(&FORM_KEYS)?;
        let [form] = &entries[..] else {
            return Err(node.problem("`fill` takes exactly one form", format!("use {FORMS}")));
        };
        match &*form.key {
            "expr" => self.space.expr(form, Uses::Element).map(Fill::Expr),
            "file" => self.files.array(form, element, item).map(Fill::File),
            _ => self.uniform(form, element),
        }
    }

    fn list(&self, node: &Node, items: &[Node], element: Element, ty: &ValueType) -> Parsed<Fill> {
        let is_expression = |item: &Node| matches!(item.value, Value::Text(..));
        if !items.iter().any(is_expression) {
            let has_structs = items.iter().any(|item| item.entries().is_ok());
            let scalar = ValueType::Scalar(element);
            let ty = if has_structs { ty } else { &scalar };
            return literal::samples(items, ty).map(Fill::Literal);
        }
        MAX_EXPRESSIONS.check(&node.span, items.len())?;
        let item = |item: &Node| match is_expression(item) {
            true => self.space.expr(item, Uses::Instance).map(Fill::Expr),
            false => literal::scalar(item, element).map(Fill::Constant),
        };
        items
            .iter()
            .map(item)
            .collect::<Parsed<_>>()
            .map(Fill::List)
    }

    fn uniform(&self, node: &Node, element: Element) -> Parsed<Fill> {
        let [low, high] = node.list()? else {
            return Err(node.problem(
                "`uniform` takes two bounds",
                "write `uniform = [low, high]`",
            ));
        };
        if !element.is_float() {
            let bound = |node| self.space.expr(node, Uses::Instance);
            return Ok(Fill::UniformInt(bound(low)?, bound(high)?));
        }
        let bound = |node| literal::scalar(node, element).and_then(|_| node.number());
        let (low, high) = (bound(low)?, bound(high)?);
        if low < high && (high - low).is_finite() {
            return Ok(Fill::UniformFloat(low, high));
        }
        let help = "use finite bounds, the lower one first";
        Err(node.problem("the range of `uniform` is empty or endless", help))
    }
}
