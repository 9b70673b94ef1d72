//! Puts an element's children in an order that its content model allows.

use vdb_xml::dtd::Occurs;

pub(crate) struct Model {
    part: Part,
    occurs: Occurs,
    /// The children that it cannot do without, once for each time.
    required: Vec<usize>,
    mentioned: Vec<usize>,
}

pub(crate) enum Part {
    Child(usize),
    Sequence(Vec<Model>),
    Choice(Vec<Model>),
}

impl Model {
    pub(crate) fn new(part: Part, occurs: Occurs) -> Self {
        let mentioned = |parts: &[Self]| {
            parts
                .iter()
                .flat_map(|part| part.mentioned.clone())
                .collect()
        };
        let (required, mentioned) = match &part {
            Part::Child(child) => (vec![*child], vec![*child]),
            Part::Sequence(parts) => (
                parts
                    .iter()
                    .flat_map(|part| part.required.clone())
                    .collect(),
                mentioned(parts),
            ),
            Part::Choice(parts) => (Vec::new(), mentioned(parts)),
        };
        Self {
            part,
            occurs,
            required: if occurs.bounds().0 == 0 {
                Vec::new()
            } else {
                required
            },
            mentioned,
        }
    }
}

/// What there is of one kind of child.
#[derive(Clone, Copy)]
pub(crate) struct Supply {
    /// The rows not yet placed. A child with no rule has one if it has any data.
    left: usize,
    /// A rule's rows must all be placed, and no more; a child with no rule can be made at will.
    ruled: bool,
    /// How many are kept for later parts of a sequence.
    reserved: usize,
}

impl Supply {
    pub(crate) fn rows(left: usize) -> Self {
        Self {
            left,
            ruled: true,
            reserved: 0,
        }
    }

    pub(crate) fn inherited(has_data: bool) -> Self {
        Self {
            left: usize::from(has_data),
            ruled: false,
            reserved: 0,
        }
    }
}

/// The child whose rule's rows do not fit.
#[derive(Debug, PartialEq)]
pub(crate) enum Misfit {
    TooFew(usize),
    TooMany(usize),
}

/// The children in document order.
pub(crate) fn arrange(
    model: &Model,
    supply: Vec<Supply>,
) -> Result<impl Iterator<Item = usize> + use<>, Misfit> {
    let mut state = State {
        supply,
        placed: Vec::new(),
        wanted: None,
    };
    state.place(model).map_err(Misfit::TooFew)?;
    match state
        .supply
        .iter()
        .position(|supply| supply.ruled && supply.left > 0)
    {
        Some(child) => Err(match state.wanted {
            Some((missing, model)) if model.mentioned.contains(&child) => Misfit::TooFew(missing),
            _ => Misfit::TooMany(child),
        }),
        None => Ok(state.placed.into_iter().map(|(child, _)| child)),
    }
}

struct State<'a> {
    supply: Vec<Supply>,
    /// Each child, and whether it was taken from the supply.
    placed: Vec<(usize, bool)>,
    /// The last group that was left out though it had data, and the child that it lacked.
    wanted: Option<(usize, &'a Model)>,
}

impl<'a> State<'a> {
    /// The error is the child that is lacking.
    fn place(&mut self, model: &'a Model) -> Result<(), usize> {
        let (least, most) = model.occurs.bounds();
        let mut count = 0;
        if least == 1 {
            self.place_once(model)?;
            count = 1;
        }
        while Some(count) != most
            && model
                .mentioned
                .iter()
                .any(|&c| self.supply[c].left > self.supply[c].reserved)
        {
            let mark = self.placed.len();
            let outcome = self.place_once(model);
            if outcome.is_err() || !self.placed[mark..].iter().any(|&(_, taken)| taken) {
                self.wanted = outcome
                    .err()
                    .map(|missing| (missing, model))
                    .or(self.wanted);
                self.undo(mark);
                break;
            }
            count += 1;
        }
        Ok(())
    }

    fn place_once(&mut self, model: &'a Model) -> Result<(), usize> {
        match &model.part {
            &Part::Child(child) => {
                let supply = self.supply[child];
                if supply.ruled && supply.left == 0 {
                    return Err(child);
                }
                self.push(child, supply.left > 0);
                Ok(())
            }
            Part::Sequence(parts) => {
                parts
                    .iter()
                    .flat_map(|part| &part.required)
                    .for_each(|&child| self.supply[child].reserved += 1);
                // Every reservation is undone, even after a part has failed.
                let mut outcome = Ok(());
                for part in parts {
                    part.required
                        .iter()
                        .for_each(|&child| self.supply[child].reserved -= 1);
                    outcome = outcome.and_then(|()| self.place(part));
                }
                outcome
            }
            Part::Choice(parts) => self.choose(parts),
        }
    }

    /// Takes the first alternative that places the most rows, then the most values, then the fewest blanks.
    fn choose(&mut self, alternatives: &'a [Model]) -> Result<(), usize> {
        let mark = self.placed.len();
        let (mut best, mut missing) = (None, None);
        for alternative in alternatives {
            let outcome = self.place(alternative);
            let placed = self.undo(mark);
            let taken = || placed.iter().filter(|(_, taken)| *taken);
            let rows = taken()
                .filter(|(child, _)| self.supply[*child].ruled)
                .count();
            let merit = (rows, taken().count(), std::cmp::Reverse(placed.len()));
            match outcome {
                Ok(()) if best.as_ref().is_none_or(|(other, _)| merit > *other) => {
                    best = Some((merit, placed))
                }
                Ok(()) => {}
                Err(child) => missing = missing.or(Some(child)),
            }
        }
        let (_, placed) = best.ok_or(missing.unwrap_or_default())?;
        placed
            .into_iter()
            .for_each(|(child, taken)| self.push(child, taken));
        Ok(())
    }

    fn push(&mut self, child: usize, taken: bool) {
        self.supply[child].left -= usize::from(taken);
        self.placed.push((child, taken));
    }

    fn undo(&mut self, mark: usize) -> Vec<(usize, bool)> {
        let undone = self.placed.split_off(mark);
        undone
            .iter()
            .for_each(|&(child, taken)| self.supply[child].left += usize::from(taken));
        undone
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grammar::Grammar;

    /// Arranges rows of the children, counted in the order in which the model first names them.
    fn order(model: &str, rows: &[usize]) -> Result<String, Misfit> {
        let dtd =
            format!("<!ELEMENT r {model}><!ELEMENT a EMPTY><!ELEMENT b EMPTY><!ELEMENT c EMPTY>");
        let dtd = vdb_xml::dtd::Dtd::parse(&dtd).unwrap();
        let grammar = Grammar::new(&dtd, &[]).unwrap();
        let root = &grammar.elements[0];
        let children = arrange(&root.model, rows.iter().map(|&n| Supply::rows(n)).collect())?;
        Ok(children
            .map(|child| grammar.elements[root.children[child].element].name)
            .collect())
    }

    #[test]
    fn rows_are_woven_into_groups() {
        assert_eq!(order("((a, b)*, c?)", &[2, 2, 0]).unwrap(), "abab");
        assert_eq!(order("(a | b)+", &[1, 2]).unwrap(), "abb");
        assert_eq!(order("(a*, b, a)", &[3, 1]).unwrap(), "aaba");
        assert_eq!(order("(a | (b, c+))", &[0, 1, 2]).unwrap(), "bcc");
        assert_eq!(order("(a* | b*)*", &[0, 0]).unwrap(), "");
    }

    #[test]
    fn the_child_that_does_not_fit_is_named() {
        assert_eq!(order("(a, b+)", &[1, 0]), Err(Misfit::TooFew(1)));
        assert_eq!(order("(a, b)*", &[2, 1]), Err(Misfit::TooFew(1)));
        assert_eq!(order("(a?)", &[2]), Err(Misfit::TooMany(0)));
        assert_eq!(order("(a | b)", &[1, 1]), Err(Misfit::TooMany(1)));
    }
}
