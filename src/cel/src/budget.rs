//! Bounds the work and the depth of evaluation.

use std::cell::Cell;

const PER_EXPRESSION: usize = 1_000_000;
const PER_REQUEST: usize = 10_000_000;
/// Of expressions, the variables that they use and the values that they compare, together.
const MAX_NESTING: usize = 300;
const EXHAUSTED: &str = "operation cancelled: actual cost limit exceeded";

/// What the expressions of one request may still cost.
#[derive(Default)]
pub struct Budget {
    spent: Cell<usize>,
    /// What `spent` may reach in the expression that runs.
    limit: Cell<usize>,
    nesting: Cell<usize>,
}

pub(crate) struct Level<'a>(&'a Cell<usize>);

impl Drop for Level<'_> {
    fn drop(&mut self) {
        self.0.set(self.0.get() - 1);
    }
}

impl Budget {
    pub fn is_exhausted(&self) -> bool {
        self.spent.get() > PER_REQUEST
    }

    /// Runs `work` with the allowance of one expression, or with what the request has left if that is less.
    pub(crate) fn for_one_expression<T>(&self, work: impl FnOnce() -> T) -> T {
        let outer = self.limit.replace(PER_REQUEST.min(self.spent.get().saturating_add(PER_EXPRESSION)));
        let outcome = work();
        self.limit.set(outer);
        outcome
    }

    pub(crate) fn spend(&self, cost: usize) -> Result<(), String> {
        self.spent.set(self.spent.get().saturating_add(cost));
        if self.spent.get() > self.limit.get() { Err(EXHAUSTED.into()) } else { Ok(()) }
    }

    pub(crate) fn descend(&self) -> Result<Level<'_>, String> {
        if self.nesting.get() == MAX_NESTING {
            return Err(format!("evaluation nests more than {MAX_NESTING} levels deep"));
        }
        self.nesting.set(self.nesting.get() + 1);
        Ok(Level(&self.nesting))
    }
}
