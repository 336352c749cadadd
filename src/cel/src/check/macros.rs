//! The types and costs of the macros that bind variables.

use super::cost::{Estimate, Origin, Size, cost, sorting};
use super::{Checker, Outcome, Sort, expect};
use crate::Declaration;
use crate::tree::Macro;

impl<'n, 'a> Checker<'_, 'n, 'a> {
    pub(super) fn expand(&mut self, each: &'n Macro) -> Outcome<'a> {
        let (range, outer) = (self.visit(&each.range)?, self.locals.len());
        let values = match (&*each.name, &range.sort) {
            ("bind", _) => vec![range.clone()],
            ("optMap" | "optFlatMap", Sort::Optional(inner)) => vec![Estimate::new((**inner).clone(), cost(0))],
            ("optMap" | "optFlatMap", sort) => {
                expect(sort, &Sort::optional(Sort::Dyn))?;
                vec![Estimate::new(Sort::Unknown, cost(0))]
            }
            _ => self.loop_variables(&range, each.variables.len())?,
        };
        let key = values[0].sort.clone();
        self.locals.extend(each.variables.iter().map(AsRef::as_ref).zip(values));
        let filter = each.filter.as_ref().map(|filter| self.visit(filter)).transpose()?;
        let body = self.visit(&each.body)?;
        self.locals.truncate(outer);
        filter.iter().try_for_each(|filter| expect(&filter.sort, &Sort::Bool))?;

        let (turns, per_turn) = (range.size(), body.cost + filter.map_or(cost(0), |filter| filter.cost));
        // Kubernetes charges for the fold that each macro stands for: something once, and something for each turn.
        let fold =
            |sort, once, each| Estimate::new(sort, range.cost + cost(once) + turns.most * (per_turn + cost(each)));
        let unwrapping = range.cost * cost(2) + body.cost + cost(12);
        Ok(match &*each.name {
            "bind" => Estimate {
                size: body.known_size(),
                origin: Origin::Computed,
                cost: range.cost + body.cost + cost(10),
                ..body
            },
            "optMap" => Estimate::new(Sort::optional(body.sort), unwrapping + cost(1)).sized(Size::ANY),
            "optFlatMap" => {
                expect(&body.sort, &Sort::optional(Sort::Dyn))?;
                Estimate::new(body.sort, unwrapping).sized(Size::ANY)
            }
            "transformList" => {
                let entries = Some([Size::exactly(1), Size::up_to(body.size().most)]);
                Estimate { entries, ..fold(Sort::list(body.sort), 11, 12).sized(turns) }
            }
            "transformMap" => fold(Sort::map(key, body.sort), 31, 3).sized(turns),
            "transformMapEntry" => {
                expect(&body.sort, &Sort::map(Sort::Dyn, Sort::Dyn))?;
                let sort = if body.sort.is_vague() { Sort::map(Sort::Unknown, Sort::Unknown) } else { body.sort };
                fold(sort, 31, 2).sized(turns)
            }
            "sortBy" => fold(range.sort.clone(), (sorting(turns.most) + cost(23)).0, 12).sized(turns),
            quantifier => {
                expect(&body.sort, &Sort::Bool)?;
                match quantifier {
                    "all" => fold(Sort::Bool, 1, 3),
                    "exists" => fold(Sort::Bool, 1, 4),
                    _ => fold(Sort::Bool, 2, 2),
                }
            }
        })
    }

    fn loop_variables(&self, range: &Estimate<'a>, count: usize) -> Result<Vec<Estimate<'a>>, String> {
        let (key, value) = match &range.sort {
            Sort::List(item) => (Sort::Int, (**item).clone()),
            Sort::Map(key, value) => ((**key).clone(), (**value).clone()),
            vague if vague.is_vague() => (vague.clone(), vague.clone()),
            other => return Err(format!("expression of type '{other}' cannot be range of a comprehension")),
        };
        let variable = |sort, origin, side: usize| {
            let traced = Estimate { origin, ..Estimate::new(sort, cost(0)) };
            Estimate { size: traced.known_size().or(range.entries.map(|entries| entries[side])), ..traced }
        };
        let of_key =
            range.origin.part(self.root, |whole| (whole.declaration() == Declaration::Map).then_some(Origin::Key));
        let (key, value) = (variable(key, of_key, 0), variable(value, range.origin.element(self.root), 1));
        Ok(match (count, &range.sort) {
            (2, _) => vec![key, value],
            (_, Sort::List(_)) => vec![value],
            _ => vec![key],
        })
    }
}
