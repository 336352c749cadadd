//! Tells from a pattern's syntax how much work it will be.

use regex_syntax::ast::parse::ParserBuilder;
use regex_syntax::ast::{Ast, ClassSet, ClassSetItem, Flag, RepetitionKind, RepetitionRange};

/// Steps for a character, a group or a repetition.
const PART: usize = 6;
/// Each becomes an automaton over UTF-8.
const ANY_CHARACTER: usize = 100;
const UNICODE_CLASS: usize = 8000;
/// To ignore case, a class is gone through character by character.
const FOLDED_PER_STEP: usize = 4;
const ALL_CHARACTERS: usize = char::MAX as usize;

#[derive(Clone, Copy)]
pub struct Weight {
    /// Of compiling.
    pub steps: usize,
    /// Characters and classes, with repetitions written out.
    pub positions: usize,
}

pub fn of(pattern: &str) -> Result<Weight, String> {
    let syntax = ParserBuilder::new().octal(true).build().parse(pattern).map_err(|why| why.kind().to_string())?;
    let mut scales = Scales::default();
    let weight = scales.weigh(&syntax);
    let folding = if scales.ignores_case { scales.class_members / FOLDED_PER_STEP } else { 0 };
    Ok(Weight { steps: weight.steps.saturating_add(folding), ..weight })
}

#[derive(Default)]
struct Scales {
    /// Anywhere in the pattern.
    ignores_case: bool,
    class_members: usize,
}

impl Scales {
    /// The parser limits the nesting.
    fn weigh(&mut self, syntax: &Ast) -> Weight {
        let single = |steps| Weight { steps, positions: 1 };
        match syntax {
            Ast::Flags(set) => {
                self.ignores_case |= set.flags.flag_state(Flag::CaseInsensitive) == Some(true);
                single(PART)
            }
            Ast::Group(group) => {
                self.ignores_case |= group.flags().and_then(|it| it.flag_state(Flag::CaseInsensitive)) == Some(true);
                let inner = self.weigh(&group.ast);
                Weight { steps: inner.steps.saturating_add(PART), ..inner }
            }
            Ast::Empty(_) | Ast::Literal(_) | Ast::Assertion(_) => single(PART),
            Ast::Dot(_) => single(ANY_CHARACTER),
            Ast::ClassUnicode(_) | Ast::ClassPerl(_) => single(self.wide(UNICODE_CLASS)),
            Ast::ClassBracketed(class) => single(self.set(&class.kind) + usize::from(class.negated) * ANY_CHARACTER),
            Ast::Concat(parts) => self.sum(&parts.asts),
            Ast::Alternation(choices) => self.sum(&choices.asts),
            Ast::Repetition(repetition) => {
                use RepetitionRange::{AtLeast, Bounded, Exactly};
                let (inner, times) = match repetition.op.kind {
                    RepetitionKind::Range(Exactly(count) | AtLeast(count) | Bounded(_, count)) => {
                        (self.weigh(&repetition.ast), count.max(1) as usize)
                    }
                    _ => (self.weigh(&repetition.ast), 1),
                };
                let steps = inner.steps.saturating_add(PART).saturating_mul(times);
                Weight { steps, positions: inner.positions.saturating_mul(times) }
            }
        }
    }

    fn sum(&mut self, parts: &[Ast]) -> Weight {
        parts.iter().map(|part| self.weigh(part)).fold(Weight { steps: 0, positions: 0 }, |sum, part| Weight {
            steps: sum.steps.saturating_add(part.steps),
            positions: sum.positions.saturating_add(part.positions),
        })
    }

    fn wide(&mut self, steps: usize) -> usize {
        self.class_members += ALL_CHARACTERS;
        steps
    }

    fn set(&mut self, set: &ClassSet) -> usize {
        match set {
            ClassSet::Item(item) => self.item(item),
            ClassSet::BinaryOp(both) => self.set(&both.lhs) + self.set(&both.rhs),
        }
    }

    fn item(&mut self, item: &ClassSetItem) -> usize {
        match item {
            ClassSetItem::Union(union) => union.items.iter().map(|item| self.item(item)).sum(),
            ClassSetItem::Unicode(_) | ClassSetItem::Perl(_) => self.wide(UNICODE_CLASS),
            ClassSetItem::Bracketed(inner) if inner.negated => self.set(&inner.kind) + self.wide(ANY_CHARACTER),
            ClassSetItem::Bracketed(inner) => self.set(&inner.kind),
            ClassSetItem::Ascii(named) if named.negated => self.wide(ANY_CHARACTER),
            ClassSetItem::Range(range) if !range.end.c.is_ascii() => {
                self.class_members += (range.end.c as usize).saturating_sub(range.start.c as usize);
                ANY_CHARACTER
            }
            _ => PART,
        }
    }
}
