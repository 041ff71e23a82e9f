//! Typed calls of the support routines.

mod queries;

use tuner_core::expr::{Expr, Op, Scope, Var};
use tuner_core::plan::Element;

pub use self::queries::{Batch, Query, Reduction, Tolerance};
use super::data::Poison;
use super::machine::{Address, Machine, Routine, Task, Transfer};
use crate::error::Result;

/// The depth of `tuner_evaluate`'s stack, and a bound on its program.
const MAX_DEPTH: usize = 64;
const MAX_STEPS: usize = 4096;

/// Elements in allocated memory. Its parts lie within it.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    address: Address,
    count: u64,
    element: Element,
}

impl Span {
    /// # Safety
    /// The elements must stay allocated for as long as the span is used.
    pub unsafe fn at(address: Address, element: Element, count: u64) -> Self {
        Self {
            address,
            count,
            element,
        }
    }

    pub fn address(self) -> Address {
        self.address
    }

    pub fn count(self) -> u64 {
        self.count
    }

    pub fn element(self) -> Element {
        self.element
    }

    pub fn bytes(self) -> u64 {
        self.count * self.element.size() as u64
    }

    /// The first `count` elements, and the rest.
    pub fn split(self, count: u64) -> (Self, Self) {
        assert!(count <= self.count);
        let head = Self { count, ..self };
        let (address, count) = (self.address + head.bytes(), self.count - count);
        (
            head,
            Self {
                address,
                count,
                ..self
            },
        )
    }

    /// A copy of this to `to`.
    pub fn copy_to(self, to: Span) -> Transfer {
        assert_eq!(self.bytes(), to.bytes());
        Transfer {
            to: to.address,
            from: self.address,
            bytes: self.bytes(),
        }
    }

    /// A task for work on bits alone. It takes eight bytes as one element if it can, which is faster.
    fn widest_task(self) -> Task {
        match (self.address | self.bytes()) % 8 {
            0 => Task {
                count: self.bytes() / 8,
                size: 8,
                ..self.task()
            },
            _ => self.task(),
        }
    }

    fn task(self) -> Task {
        let format = match self.element {
            Element::Bool => 2,
            Element::F16 => 3,
            Element::Bf16 => 4,
            Element::F32 => 5,
            Element::F64 => 6,
            Element::F8E4M3 => 7,
            Element::F8E5M2 => 8,
            integer => integer.is_signed().into(),
        };
        Task {
            data: self.address,
            count: self.count,
            size: self.element.size() as u32,
            format,
            ..Task::default()
        }
    }
}

/// Where one field lies in a buffer of structs: `run` values at `offset`, every `stride` bytes.
#[derive(Clone, Copy, Debug)]
pub struct Strided {
    pub whole: Span,
    pub offset: u64,
    pub stride: u64,
    pub run: u64,
}

/// What to fill a span with.
pub enum Pattern {
    Constant(u64),
    Floats {
        low: f64,
        high: f64,
        seed: u64,
    },
    /// `count` values from `low`; all values if it is zero.
    Integers {
        low: i64,
        count: u64,
        seed: u64,
    },
    /// Poison, altered wherever that happens to be the right answer in this span.
    PoisonUnlike(Span),
    /// The values of this field.
    From(Strided),
    /// What it holds already, which is copied into this field.
    Into(Strided),
}

/// Fills, copies and compares buffers, through the support routines of a machine.
pub struct BufferOps<M> {
    pub machine: M,
    results: Option<Span>,
    samples: Option<Span>,
}

impl<M: Machine> BufferOps<M> {
    pub fn new(machine: M) -> Self {
        Self {
            machine,
            results: None,
            samples: None,
        }
    }

    /// Frees all memory.
    ///
    /// # Safety
    /// No span from before may be used again.
    pub unsafe fn release_all(&mut self) {
        (self.results, self.samples) = (None, None);
        self.machine.release_all();
    }

    pub fn allocate(&mut self, element: Element, count: u64) -> Result<Span> {
        let address = self
            .machine
            .allocate((count * element.size() as u64).max(1))?;
        Ok(Span {
            address,
            count,
            element,
        })
    }

    pub fn upload(&mut self, span: Span, bytes: &[u8]) -> Result<()> {
        assert_eq!(span.bytes(), bytes.len() as u64);
        // SAFETY: a span is allocated.
        unsafe { self.machine.upload(span.address, bytes) }
    }

    pub fn copy(&mut self, from: Span, to: Span) -> Result<()> {
        // SAFETY: spans are allocated, and those of equal length come from different allocations.
        unsafe { self.machine.copy(from.copy_to(to)) }
    }

    /// The bits of one element.
    pub fn element(&mut self, span: Span, index: u64) -> Result<u64> {
        let (element, _) = span.split(index).1.split(1);
        let mut bytes = [0; 8];
        // SAFETY: a span is allocated.
        unsafe {
            self.machine
                .download(element.address, &mut bytes[..element.bytes() as usize])?
        };
        Ok(u64::from_le_bytes(bytes))
    }

    pub fn fill(&mut self, span: Span, pattern: Pattern) -> Result<()> {
        let task = span.task();
        let task = match pattern {
            Pattern::Constant(bits) => {
                let task = span.widest_task();
                let own = u64::MAX >> (64 - 8 * span.element.size());
                let a = (bits & own) * (u64::MAX / own);
                Task { mode: 0, a, ..task }
            }
            Pattern::Floats { low, high, seed } => Task {
                mode: 1,
                x: low,
                y: high,
                seed,
                ..task
            },
            Pattern::Integers { low, count, seed } => Task {
                mode: 1,
                a: low as u64,
                b: count,
                seed,
                ..task
            },
            Pattern::PoisonUnlike(answer) => {
                assert_eq!(span.bytes(), answer.bytes());
                Task {
                    mode: 2,
                    a: Poison::Nan.bits(span.element),
                    other: answer.address,
                    ..task
                }
            }
            Pattern::From(field) | Pattern::Into(field) => {
                assert_eq!(span.count * field.stride, field.whole.bytes() * field.run);
                Task {
                    mode: 3 + u32::from(matches!(pattern, Pattern::Into(_))),
                    other: field.whole.address + field.offset,
                    a: field.stride,
                    b: field.run,
                    ..task
                }
            }
        };
        // SAFETY: spans are allocated.
        unsafe { self.machine.support(Routine::Fill, task) }
    }

    /// Fills `span` from an expression. Finds the elements that have no value or do not fit; `None`
    /// if the expression is too large.
    pub fn evaluate(
        &mut self,
        span: Span,
        expr: &Expr,
        scope: &Scope,
    ) -> Result<Option<Reduction>> {
        let mut program = Vec::new();
        if !assemble(expr, scope, &mut program) {
            return Ok(None);
        }
        let words = program.as_flattened().iter();
        let bytes: Vec<u8> = words.flat_map(|word| word.to_le_bytes()).collect();
        let code = self.allocate(Element::U8, bytes.len() as u64)?;
        self.upload(code, &bytes)?;
        let task = Task {
            other: code.address,
            a: program.len() as u64,
            ..span.task()
        };
        self.reduce(Routine::Evaluate, task).map(Some)
    }
}

/// Translates `expr` for `tuner_evaluate`, with every name but `i` replaced. False if it is too large.
fn assemble(expr: &Expr, scope: &Scope, program: &mut Vec<[i64; 2]>) -> bool {
    const LITERAL: i64 = 0;
    const INDEX: i64 = 1;
    const SELECT: i64 = 2;
    const FIRST_UNARY: i64 = 3;
    const FIRST_BINARY: i64 = 7;
    for &op in &expr.ops {
        let step = match op {
            Op::Var(Var::Let(index)) if assemble(&scope.lets[index].expr, scope, program) => {
                continue;
            }
            Op::Var(Var::Let(_)) => return false,
            Op::Var(Var::Index) => [INDEX, 0],
            Op::Var(_) | Op::Const(_) => {
                let (text, ops) = (String::new(), vec![op]);
                [LITERAL, Expr { text, ops }.eval(scope).unwrap_or_default()]
            }
            Op::Select => [SELECT, 0],
            Op::Unary(unary) => [FIRST_UNARY + unary as i64, 0],
            Op::Binary(binary) => [FIRST_BINARY + binary as i64, 0],
        };
        program.push(step);
    }
    let mut depth = 0;
    let shallow = |&[op, _]: &[i64; 2]| {
        depth += match op {
            LITERAL | INDEX => 1,
            SELECT => -2,
            FIRST_UNARY..FIRST_BINARY => 0,
            _ => -1,
        };
        depth <= MAX_DEPTH as i64
    };
    program.len() <= MAX_STEPS && program.iter().all(shallow)
}

/// An element's bits as a number, for messages.
pub fn show(element: Element, bits: u64) -> String {
    let unused = 64 - 8 * element.size() as u32;
    match element {
        Element::F64 => f64::from_bits(bits).to_string(),
        Element::F32 => f32::from_bits(bits as u32).to_string(),
        Element::Bf16 => f32::from_bits((bits as u32) << 16).to_string(),
        Element::F8E5M2 => show(Element::F16, bits << 8),
        Element::F8E4M3 if bits & 0x7f == 0x7f => f32::NAN.to_string(),
        Element::F8E4M3 => {
            let single = (bits as u32 & 0x80) << 24 | (bits as u32 & 0x7f) << 20;
            (f32::from_bits(single) * 2f32.powi(120)).to_string()
        }
        Element::F16 => {
            let single = (bits as u32 & 0x8000) << 16 | (bits as u32 & 0x7fff) << 13;
            let special = if bits & 0x7c00 == 0x7c00 {
                0x7f80_0000
            } else {
                0
            };
            (f32::from_bits(single | special) * 2f32.powi(112)).to_string()
        }
        _ if element.is_signed() => ((bits << unused) as i64 >> unused).to_string(),
        _ => bits.to_string(),
    }
}
