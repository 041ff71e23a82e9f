//! Plans for tables that have nothing to compile.

use tuner_runtime::__private::Kind;
use tuner_runtime::__private::expr::{Expr, Op, Var};
use tuner_runtime::__private::plan::{Arg, ArgKind, Code, Effort, Element, Geometry, Param, Plan};

use super::space::Space;

impl Space {
    /// A plan of this space alone. Each parameter is a scalar argument, which tells configs apart.
    pub fn uncompiled(self, name: &str, kind: Kind, effort: Effort) -> Plan {
        let argument = |(index, param): (usize, &Param)| Arg {
            name: param.name.clone(),
            kind: ArgKind::Computed {
                element: Element::I64,
                value: Expr {
                    text: param.name.clone(),
                    ops: vec![Op::Var(Var::Param(index))],
                },
            },
        };
        let mut args: Vec<_> = self.params.iter().enumerate().map(argument).collect();
        // Their order is part of the key, and that of the parameters must not be.
        args.sort_by(|a, b| a.name.cmp(&b.name));
        Plan {
            name: name.to_owned(),
            variant: None,
            kind,
            shape_fields: self.shape_fields,
            shapes: self.shapes,
            params: self.params,
            lets: self.lets,
            constraints: self.constraints,
            geometry: Geometry::default(),
            args,
            code: Code::default(),
            effort,
            warm_cache: false,
            borrow: false,
            group: false,
        }
    }
}
