//! What is known of the value of an expression in host code.

/// The binary operators, from the loosest to the tightest. They are the same in C and in a spec.
const OPERATORS: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", "<=", ">", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

/// The most operations in a value. Variables that are built from each other can double it each time.
const MOST_OPERATIONS: usize = 100;

/// How tightly a binary operator binds, from 1 up.
pub fn precedence(operator: &str) -> Option<usize> {
    Some(1 + OPERATORS.iter().position(|it| it.contains(&operator))?)
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Integer(i64),
    Float(f64),
    /// A macro or a variable whose value is an integer.
    Constant(&'a str, Box<Self>),
    /// An integer, or a struct, that the launcher's caller chooses.
    Given(&'a str),
    /// Anything else of which only the name is known, such as a pointer.
    Named(&'a str),
    /// Device memory, with its variable's name and its size in bytes.
    Allocation(&'a str, Box<Self>),
    /// A parameter of the draft, in place of a number.
    Parameter(String),
    /// The size of a template's type parameter.
    SizeOf(String),
    /// A struct or a `dim3`. A field that was given by its place has no name.
    Fields(Vec<(&'a str, Self)>),
    /// An operator with its operands, or a function or a built-in name of the spec with its arguments.
    Operation(&'a str, Vec<Self>),
    Unknown,
}

impl<'a> Value<'a> {
    pub fn operation(operator: &'a str, operands: impl Into<Vec<Self>>) -> Self {
        let operands = operands.into();
        let value = match (operator, &operands[..]) {
            ("/", [sum, divisor]) if sum.rounded_up(divisor).is_some() => {
                let dividend = sum.rounded_up(divisor).unwrap_or(&Self::Unknown);
                Self::Operation("ceil_div", vec![dividend.clone(), divisor.clone()])
            }
            ("?", [_, yes, no]) if yes == no => yes.clone(),
            ("?", [Self::Integer(test), yes, no]) => if *test != 0 { yes } else { no }.clone(),
            ("-", [Self::Float(value)]) => Self::Float(-value),
            _ => Self::Operation(operator, operands),
        };
        match value.parts().len() > MOST_OPERATIONS {
            true => Self::Unknown,
            false => value,
        }
    }

    /// `n`, if this is `n + divisor - 1`.
    fn rounded_up(&self, divisor: &Self) -> Option<&Self> {
        let is_one_less = |value: &Self| match (value, divisor) {
            (Self::Integer(less), Self::Integer(divisor)) => less.checked_add(1) == Some(*divisor),
            _ => value.operands("-") == Some([divisor, &Self::Integer(1)]),
        };
        match (self.operands("-"), self.operands("+")) {
            (Some([sum, Self::Integer(1)]), _) => {
                let [dividend, added] = sum.operands("+")?;
                (added == divisor).then_some(dividend)
            }
            (_, Some([dividend, added])) => is_one_less(added).then_some(dividend),
            _ => None,
        }
    }

    /// Its operands, if it is the binary operation `wanted`.
    pub fn operands(&self, wanted: &str) -> Option<[&Self; 2]> {
        match self {
            Self::Operation(operator, operands) if *operator == wanted && operands.len() == 2 => {
                Some([&operands[0], &operands[1]])
            }
            _ => None,
        }
    }

    /// It and all the values within it.
    pub fn parts(&self) -> Vec<&Self> {
        let inner = match self {
            Self::Constant(_, value) | Self::Allocation(_, value) => value.parts(),
            Self::Fields(fields) => fields.iter().flat_map(|(_, it)| it.parts()).collect(),
            Self::Operation(_, operands) => operands.iter().flat_map(Self::parts).collect(),
            _ => Vec::new(),
        };
        std::iter::once(self).chain(inner).collect()
    }

    pub fn name(&self) -> Option<&'a str> {
        match self {
            Self::Constant(name, _) | Self::Allocation(name, _) => Some(name),
            Self::Given(name) | Self::Named(name) => Some(name),
            _ => None,
        }
    }

    /// The number that it always is.
    pub fn integer(&self) -> Option<i64> {
        let (operator, operands) = match self {
            Self::Integer(value) => return Some(*value),
            Self::Constant(_, value) => return value.integer(),
            Self::Operation(operator, operands) => (*operator, operands),
            _ => return None,
        };
        let operands: Option<Vec<_>> = operands.iter().map(Self::integer).collect();
        match (operator, &operands?[..]) {
            ("-", &[a]) => a.checked_neg(),
            ("+", &[a, b]) => a.checked_add(b),
            ("-", &[a, b]) => a.checked_sub(b),
            ("*", &[a, b]) => a.checked_mul(b),
            ("/", &[a, b]) => a.checked_div(b),
            ("ceil_div", &[a, b]) => a.checked_add(b)?.checked_sub(1)?.checked_div(b),
            ("<<", &[a, b @ 0..=62]) => a.checked_mul(1 << b),
            ("min", &[a, b]) => Some(a.min(b)),
            ("max", &[a, b]) => Some(a.max(b)),
            _ => None,
        }
    }

    /// The field `name`, which has this `place` in its struct if that is known.
    pub fn field(&self, name: &'a str, place: Option<usize>) -> Self {
        match self {
            _ if name == "multiProcessorCount" => Self::Operation("sm_count", Vec::new()),
            Self::Fields(fields) => {
                let by_place = || fields.get(place?).filter(|(name, _)| name.is_empty());
                let field = fields.iter().rfind(|it| it.0 == name).or_else(by_place);
                field.map_or(Self::Unknown, |(_, value)| value.clone())
            }
            Self::Operation("?", cases) => {
                let [yes, no] = [1, 2].map(|at| cases[at].field(name, place));
                Self::operation("?", [cases[0].clone(), yes, no])
            }
            Self::Given(_) => Self::Given(name),
            _ => Self::Unknown,
        }
    }

    /// Sets the field at `path`, or with no path the whole value.
    pub fn set(&mut self, path: &[&'a str], value: Self) {
        match (path, &mut *self) {
            ([], _) if value.parts().len() > 10 * MOST_OPERATIONS => *self = Self::Unknown,
            ([], _) => *self = value,
            ([name, rest @ ..], Self::Fields(fields)) => {
                if fields.iter().all(|it| it.0 != *name) {
                    fields.push((name, Self::Fields(Vec::new())));
                }
                let field = fields.iter_mut().rfind(|it| it.0 == *name);
                field
                    .into_iter()
                    .for_each(|it| it.1.set(rest, value.clone()));
            }
            _ => *self = Self::Unknown,
        }
    }

    /// A `dim3` with these extents, and 1 for the rest.
    pub fn extents(given: Vec<Self>) -> Self {
        if let [whole @ Self::Fields(_)] = &given[..] {
            return whole.clone();
        }
        let all = given.into_iter().chain(std::iter::repeat(Self::Integer(1)));
        Self::Fields(["x", "y", "z"].into_iter().zip(all).collect())
    }

    /// The extents of a `dim3` or a number, without the ones at the end.
    pub fn dimensions(&self) -> Vec<Self> {
        if !self.parts().iter().any(|it| matches!(it, Self::Fields(_))) {
            return vec![self.clone()];
        }
        let mut all = Vec::from(["x", "y", "z"].map(|name| self.field(name, None)));
        while all.len() > 1 && all.last() == Some(&Self::Integer(1)) {
            all.pop();
        }
        all
    }
}
