//! Expressions that start with a keyword: FLWOR, conditionals, try and the updates.

use super::Parser;
use super::ast::{
    Binding, Clause, Expr, GroupKey, InsertPosition, Kind, Name, OrderKey, TypeCase, Window,
    WindowCondition,
};
use super::scan::leading_name;
use crate::fault::Static;

impl Parser<'_> {
    /// One or more expressions separated by commas.
    pub(super) fn expression(&mut self) -> Static<Expr> {
        let at = self.here();
        let mut items = self.list(Self::single)?;
        Ok(if items.len() == 1 {
            items.remove(0)
        } else {
            Expr {
                kind: Kind::Sequence(items),
                at,
            }
        })
    }

    pub(super) fn single(&mut self) -> Static<Expr> {
        self.nested(Self::keyword_or_operators)
    }

    /// `keyword` and the expression after it.
    fn after(&mut self, keyword: &str) -> Static<Expr> {
        self.expect(keyword)?;
        self.single()
    }

    fn keyword_or_operators(&mut self) -> Static<Expr> {
        let at = self.here();
        let word = leading_name(self.rest());
        let kind = match word {
            "for"
                if ["$", "tumbling", "sliding"]
                    .iter()
                    .any(|next| self.sees(&[word, next])) =>
            {
                self.flwor()?
            }
            "let" if self.sees(&[word, "$"]) => self.flwor()?,
            "some" | "every" if self.sees(&[word, "$"]) => {
                self.eat(word);
                let bindings = self.list(|parser| Ok((parser.binding()?, parser.after("in")?)))?;
                Kind::Quantified {
                    every: word == "every",
                    bindings,
                    test: Box::new(self.after("satisfies")?),
                }
            }
            "if" if self.eat_all(&[word, "("]) => Kind::If(Box::new([
                self.operand()?,
                self.after("then")?,
                self.after("else")?,
            ])),
            "switch" if self.eat_all(&[word, "("]) => self.switch()?,
            "typeswitch" if self.eat_all(&[word, "("]) => self.typeswitch()?,
            "try" if self.sees(&[word, "{"]) => self.try_catch()?,
            "insert" if self.eat_all(&[word, "node"]) || self.eat_all(&[word, "nodes"]) => {
                self.insert()?
            }
            "delete" if self.eat_all(&[word, "node"]) || self.eat_all(&[word, "nodes"]) => {
                Kind::Delete(Box::new(self.single()?))
            }
            "replace" if self.eat_all(&[word, "node"]) => self.replace(false)?,
            "replace" if self.eat_all(&[word, "value", "of", "node"]) => self.replace(true)?,
            "rename" if self.eat_all(&[word, "node"]) => {
                Kind::Rename(Box::new(self.single()?), Box::new(self.after("as")?))
            }
            "copy" if self.sees(&[word, "$"]) => {
                self.eat(word);
                let bindings = self.list(|parser| Ok((parser.variable()?, parser.after(":=")?)))?;
                let modify = Box::new(self.after("modify")?);
                Kind::Copy {
                    bindings,
                    modify,
                    result: Box::new(self.after("return")?),
                }
            }
            _ => return self.operators(0),
        };
        Ok(Expr { kind, at })
    }

    /// An expression and the parenthesis that closes it.
    fn operand(&mut self) -> Static<Expr> {
        let operand = self.expression()?;
        self.expect(")")?;
        Ok(operand)
    }

    fn flwor(&mut self) -> Static<Kind> {
        let mut clauses = Vec::new();
        loop {
            if self.eat_all(&["for", "tumbling", "window"]) {
                clauses.push(self.window(false)?);
            } else if self.eat_all(&["for", "sliding", "window"]) {
                clauses.push(self.window(true)?);
            } else if self.eat("for") {
                clauses.extend(self.list(Self::for_binding)?);
            } else if self.eat("let") {
                clauses.extend(
                    self.list(|parser| Ok(Clause::Let(parser.binding()?, parser.after(":=")?)))?,
                );
            } else if self.eat("where") {
                clauses.push(Clause::Where(self.single()?));
            } else if self.eat_all(&["group", "by"]) {
                clauses.push(Clause::GroupBy(self.list(Self::group_key)?));
            } else if self.eat_all(&["order", "by"]) || self.eat_all(&["stable", "order", "by"]) {
                clauses.push(Clause::OrderBy(self.list(Self::order_key)?));
            } else if self.eat("count") {
                clauses.push(Clause::Count(self.variable()?));
            } else {
                return Ok(Kind::Flwor(clauses, Box::new(self.after("return")?)));
            }
        }
    }

    fn variable_after(&mut self, keyword: &str) -> Static<Option<Name>> {
        self.eat(keyword).then(|| self.variable()).transpose()
    }

    fn for_binding(&mut self) -> Static<Clause> {
        Ok(Clause::For {
            binding: self.binding()?,
            allowing_empty: self.eat_all(&["allowing", "empty"]),
            position: self.variable_after("at")?,
            input: self.after("in")?,
        })
    }

    fn window(&mut self, sliding: bool) -> Static<Clause> {
        let (binding, input) = (self.binding()?, self.after("in")?);
        let start = self.window_condition("start")?;
        let only_end = self.eat("only");
        let end = (sliding || only_end || self.sees(&["end"]))
            .then(|| self.window_condition("end"))
            .transpose()?;
        Ok(Clause::Window(Box::new(Window {
            sliding,
            binding,
            input,
            start,
            end,
            only_end,
        })))
    }

    fn window_condition(&mut self, keyword: &str) -> Static<WindowCondition> {
        self.expect(keyword)?;
        let current = self.sees(&["$"]).then(|| self.variable()).transpose()?;
        let variables = [
            current,
            self.variable_after("at")?,
            self.variable_after("previous")?,
            self.variable_after("next")?,
        ];
        Ok(WindowCondition {
            variables,
            when: self.after("when")?,
        })
    }

    fn collation(&mut self) -> Static<Option<String>> {
        self.eat("collation").then(|| self.uri()).transpose()
    }

    fn group_key(&mut self) -> Static<GroupKey> {
        let binding: Binding = self.binding()?;
        let value = (binding.declared.is_some() || self.sees(&[":="]))
            .then(|| self.after(":="))
            .transpose()?;
        Ok(GroupKey {
            binding,
            value,
            collation: self.collation()?,
        })
    }

    fn order_key(&mut self) -> Static<OrderKey> {
        Ok(OrderKey {
            value: self.single()?,
            descending: !self.eat("ascending") && self.eat("descending"),
            empty_greatest: self
                .eat("empty")
                .then(|| self.either("greatest", "least"))
                .transpose()?,
            collation: self.collation()?,
        })
    }

    fn switch(&mut self) -> Static<Kind> {
        let operand = Box::new(self.operand()?);
        let mut cases = Vec::new();
        while cases.is_empty() || !self.eat("default") {
            let mut values = vec![self.after("case")?];
            while self.eat("case") {
                values.push(self.single()?);
            }
            cases.push((values, self.after("return")?));
        }
        Ok(Kind::Switch(
            operand,
            cases,
            Box::new(self.after("return")?),
        ))
    }

    fn typeswitch(&mut self) -> Static<Kind> {
        let operand = Box::new(self.operand()?);
        let mut cases = Vec::new();
        while cases.is_empty() || !self.eat("default") {
            self.expect("case")?;
            let variable = self.sees(&["$"]).then(|| self.variable()).transpose()?;
            if variable.is_some() {
                self.expect("as")?;
            }
            let mut types = vec![self.sequence_type()?];
            while self.eat("|") {
                types.push(self.sequence_type()?);
            }
            cases.push(TypeCase {
                variable,
                types,
                result: self.after("return")?,
            });
        }
        let variable = self.sees(&["$"]).then(|| self.variable()).transpose()?;
        cases.push(TypeCase {
            variable,
            types: Vec::new(),
            result: self.after("return")?,
        });
        Ok(Kind::Typeswitch(operand, cases))
    }

    fn try_catch(&mut self) -> Static<Kind> {
        self.eat("try");
        let body = self.enclosed()?;
        let mut catches = Vec::new();
        while catches.is_empty() || self.sees(&["catch"]) {
            self.expect("catch")?;
            let mut tests = vec![self.name_test()?];
            while self.eat("|") {
                tests.push(self.name_test()?);
            }
            catches.push((tests, *self.enclosed()?));
        }
        Ok(Kind::Try(body, catches))
    }

    fn insert(&mut self) -> Static<Kind> {
        const POSITIONS: [(&[&str], InsertPosition); 5] = [
            (&["into"], InsertPosition::Into),
            (&["as", "first", "into"], InsertPosition::First),
            (&["as", "last", "into"], InsertPosition::Last),
            (&["before"], InsertPosition::Before),
            (&["after"], InsertPosition::After),
        ];
        let source = Box::new(self.single()?);
        match POSITIONS.iter().find(|(words, _)| self.eat_all(words)) {
            Some(&(_, position)) => Ok(Kind::Insert(source, position, Box::new(self.single()?))),
            None => self.expected("\"into\", \"before\" or \"after\""),
        }
    }

    fn replace(&mut self, value_only: bool) -> Static<Kind> {
        Ok(Kind::Replace {
            value_only,
            target: Box::new(self.single()?),
            with: Box::new(self.after("with")?),
        })
    }
}
