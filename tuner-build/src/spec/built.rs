//! `fields`: a struct that the launcher builds from other arguments and from expressions.

use tuner_core::plan::{Arg, ArgKind, Element, ValueType};

use super::args::computed;
use super::node::{Node, Value};
use super::problem::{Limit, Parsed};
use super::space::SpaceTable;
use super::types::Types;

const MAX_FIELDS: Limit = Limit(1024, "values in `fields`");

/// Reads the `fields` of one argument, once all arguments are known.
pub(super) struct Builder<'a> {
    /// All of the kernel's. A field that is an expression or a number adds one.
    pub args: &'a mut Vec<Arg>,
    /// The struct's index among them.
    pub own: usize,
    pub space: &'a SpaceTable,
    pub types: &'a Types<'a>,
}

/// Where a field is in the struct, and what messages call it.
struct Field<'a> {
    path: String,
    offset: usize,
    ty: &'a ValueType,
    /// The struct that declares it, and its name there.
    declared: (&'a str, &'a str),
}

impl Builder<'_> {
    pub fn read(mut self, node: &Node) -> Parsed<()> {
        let ty = &self.args[self.own].value_type();
        let (path, declared) = (self.args[self.own].name.clone(), ("", ""));
        self.add(
            node,
            Field {
                path,
                offset: 0,
                ty,
                declared,
            },
        )
    }

    fn add(&mut self, node: &Node, field: Field) -> Parsed<()> {
        let mut listed = self.args.iter().take_while(|arg| arg.part_of.is_none());
        let named = listed.position(|arg| node.text().is_ok_and(|text| text.trim() == arg.name));
        if let Some(from) = named {
            return self.take(node, &field, from);
        }
        let inner = |name: &dyn std::fmt::Display, offset, ty, declared| Field {
            path: format!("{}.{name}", field.path),
            offset: field.offset + offset,
            ty,
            declared,
        };
        match field.ty {
            ValueType::Scalar(element) => {
                let kind = computed(node, &field.path, *element, self.space)?;
                self.add_hidden(node, &field, kind)
            }
            ValueType::Pointer if matches!(node.value, Value::Int(0)) => Ok(()),
            ValueType::Pointer => Err(node.problem(
                format!("the pointer `{}` is given no buffer", field.path),
                "write the name of a buffer in `args`, or 0 for a null pointer",
            )),
            ValueType::Array(item, count) => {
                if node.list()?.len() != *count {
                    let message = format!("`{}` has {} items", field.path, node.list()?.len());
                    return Err(node.problem(message, format!("its type has {count}")));
                }
                let mut items = node.list()?.iter().enumerate();
                items.try_for_each(|(at, node)| {
                    self.add(node, inner(&at, at * item.size(), item, field.declared))
                })
            }
            ValueType::Struct(owner, _) => {
                node.only(&Vec::from_iter(field.ty.fields().map(|it| it.1)))?;
                field.ty.fields().try_for_each(|(offset, name, ty)| {
                    self.add(
                        node.require(name, "0")?,
                        inner(&name, offset, ty, (owner, name)),
                    )
                })
            }
        }
    }

    /// Gives `field` the value of the argument `from`, which `node` names.
    fn take(&mut self, node: &Node, field: &Field, from: usize) -> Parsed<()> {
        let (Arg { name, kind, .. }, path) = (&self.args[from], &field.path);
        let refuse = |what: &str, help: &str| {
            Err(node.problem(format!("`{path}` cannot take `{name}`, {what}"), help))
        };
        match (kind, field.ty) {
            (ArgKind::Built { .. }, _) => {
                return refuse(
                    "which is built too",
                    "write that struct's fields here, in braces",
                );
            }
            (ArgKind::Buffer(buffer), _) if buffer.global.is_some() => {
                return refuse("which is a global", "name a buffer that has no `global`");
            }
            (ArgKind::Buffer(buffer), ValueType::Pointer) => {
                let pointee = self.types.pointee(field.declared);
                let own = match &buffer.structs {
                    Some(structs) => structs.ty.clone(),
                    None => ValueType::Scalar(buffer.element),
                };
                let bytes = ValueType::Scalar(Element::U8);
                if pointee.is_some_and(|it| it != own && it != bytes) && !buffer.peers {
                    let help = "give both one type, or declare the field as `*mut c_void`";
                    return refuse("whose elements have another type", help);
                }
            }
            _ if self.args[from].value_type() == *field.ty => {}
            _ => {
                return refuse(
                    "which has another type",
                    "give both one type; a pointer takes a buffer",
                );
            }
        }
        self.link(node, field.offset, from)
    }

    fn add_hidden(&mut self, node: &Node, field: &Field, kind: ArgKind) -> Parsed<()> {
        self.args.push(Arg {
            name: field.path.clone(),
            kind,
            part_of: Some(self.own),
        });
        self.link(node, field.offset, self.args.len() - 1)
    }

    fn link(&mut self, node: &Node, offset: usize, from: usize) -> Parsed<()> {
        let ArgKind::Built { fields, .. } = &mut self.args[self.own].kind else {
            unreachable!("only such an argument has `fields`");
        };
        fields.push((offset, from));
        MAX_FIELDS.check(&node.span, fields.len())
    }
}
