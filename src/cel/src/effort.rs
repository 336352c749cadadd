//! Bounds the work of validating one object, which its sender could otherwise make as large as they like.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use crate::pattern;

/// A step is about the work of reading one byte of an expression.
#[derive(Default)]
pub struct Effort {
    steps: Cell<usize>,
    /// What is wrong with each pattern that has been seen. Schemas repeat a few many times.
    patterns: RefCell<HashMap<Box<str>, Option<String>>>,
}

impl Effort {
    pub const LIMIT: usize = 10_000_000;
    pub(crate) const EXHAUSTED: &str = "there is too much to check";

    /// Returns whether the work may go ahead.
    pub fn spend(&self, steps: usize) -> bool {
        self.steps.set(self.steps.get().saturating_add(steps));
        !self.is_exhausted()
    }

    pub fn is_exhausted(&self) -> bool {
        self.steps.get() > Self::LIMIT
    }

    /// Why `source` is no regular expression. Nothing is found once the steps have run out.
    pub fn pattern_problem(&self, source: &str) -> Option<String> {
        if let Some(known) = self.patterns.borrow().get(source) {
            return known.clone();
        }
        let problem = self.compile(source).err().filter(|_| !self.is_exhausted());
        self.patterns.borrow_mut().insert(source.into(), problem.clone());
        problem
    }

    /// Whether `text` fails to match. Nothing is found once the steps have run out.
    pub fn finds_mismatch(&self, source: &str, text: &str) -> bool {
        match self.compile(source) {
            Ok(it) => self.spend(text.len().saturating_mul(it.positions) / 16) && !it.regex.is_match(text),
            Err(_) => !self.is_exhausted(),
        }
    }

    fn compile(&self, source: &str) -> Result<std::sync::Arc<pattern::Pattern>, String> {
        let pay = |steps| if self.spend(steps) { Ok(()) } else { Err(Self::EXHAUSTED.to_owned()) };
        pay(source.len() / 64)?;
        pattern::compile(source, pay)
    }
}
