//! Checks one GraphQL request, field by field.

use std::collections::BTreeMap;

use graphql_parser::query::{
    Definition, Field, OperationDefinition, Selection, SelectionSet, Value as Literal, parse_query,
};
use serde_json::{Value, json};

use super::schema::{CLONE_TOKEN, MUTATIONS, REVIEW, is_inner, is_input, is_outer, keeps_to};

/// Fragments can multiply a short query, and can name each other.
const MAX_SELECTIONS: usize = 10_000;
const MAX_DEPTH: usize = 64;
const MAX_NAME: usize = 128;
/// Of an id or a search.
const MAX_TEXT: usize = 4096;
const MAX_IDS: usize = 256;
/// Of an input. Each mutation may name the same variable.
const MAX_KEYS: usize = 64;
const MAX_QUERY: usize = 128 << 10;

/// A request that may go out.
#[derive(Default)]
pub struct Query {
    /// Its top fields.
    pub summary: String,
    /// Where its answer has the ids of the repository's objects.
    ids: Vec<Vec<String>>,
}

/// What the fields of a selection are asked of.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Queries,
    Mutations,
    /// A part of the repository.
    Inner,
    /// What may be anybody's.
    Outer,
    /// The schema itself.
    Public,
}

type Selections<'a> = SelectionSet<'a, &'a str>;

struct Walk<'a, 'b> {
    repository: &'b str,
    is_known: &'b dyn Fn(&str) -> bool,
    variables: &'b Value,
    fragments: BTreeMap<&'a str, &'b Selections<'a>>,
    /// The field behind each key of the answer, by the number of its parent's key; and its own number.
    keys: BTreeMap<(usize, &'a str), (&'a str, usize)>,
    path: Vec<&'a str>,
    selections: usize,
    query: Query,
}

impl Query {
    /// Also returns the body to send. An error says what is refused.
    pub fn check(
        body: &[u8],
        repository: &str,
        is_known: &dyn Fn(&str) -> bool,
    ) -> Result<(Self, String), String> {
        let request: Value = serde_json::from_slice(body).unwrap_or_default();
        let (Some(text), variables @ (Value::Null | Value::Object(_))) =
            (request["query"].as_str(), &request["variables"])
        else {
            return Err("send one JSON object with `query` and `variables`".into());
        };
        // Parsers disagree on where these end.
        let is_odd =
            |c: char| (c.is_control() && !"\t\n".contains(c)) || "\u{2028}\u{2029}".contains(c);
        let text = text.replace("\r\n", "\n");
        if text.len() > MAX_QUERY || text.contains("\"\"\"") || text.contains(is_odd) {
            return Err(
                "the query is over 128 KiB, or has a block string or a control character; \
                        put such text in a variable"
                    .into(),
            );
        }
        let document =
            parse_query::<&str>(&text).map_err(|error| error.to_string().replace('\n', " "))?;
        let (mut fragments, mut operations) = (BTreeMap::new(), Vec::new());
        for definition in &document.definitions {
            match definition {
                Definition::Fragment(it) => {
                    if fragments.insert(it.name, &it.selection_set).is_some() {
                        return Err(format!("two fragments are called {}", it.name));
                    }
                }
                Definition::Operation(it) => operations.push(it),
            }
        }
        let (selections, place) = match operations[..] {
            [OperationDefinition::SelectionSet(it)] => (it, Place::Queries),
            [OperationDefinition::Query(it)] => (&it.selection_set, Place::Queries),
            [OperationDefinition::Mutation(it)] => (&it.selection_set, Place::Mutations),
            _ => return Err("send one query or one mutation at a time".into()),
        };
        let (keys, path, query) = Default::default();
        let mut walk =
            Walk { repository, is_known, variables, fragments, keys, path, selections: 0, query };
        walk.selections(selections, place, (0, 0))?;
        let variables = if variables.is_null() { &json!({}) } else { variables };
        Ok((walk.query, json!({ "query": text, "variables": variables }).to_string()))
    }

    pub fn ids_in<'a>(&self, answer: &'a Value) -> Vec<&'a str> {
        let mut found = Vec::new();
        for path in &self.ids {
            collect(&answer["data"], path, &mut found);
        }
        found
    }
}

fn collect<'a>(value: &'a Value, path: &[String], found: &mut Vec<&'a str>) {
    match (value, path) {
        (Value::Array(items), _) => items.iter().for_each(|item| collect(item, path, found)),
        (Value::Object(_), [key, rest @ ..]) => collect(&value[key], rest, found),
        (Value::String(id), []) => found.push(id),
        _ => {}
    }
}

impl<'a> Walk<'a, '_> {
    fn selections(
        &mut self,
        selections: &Selections<'a>,
        place: Place,
        (parent, depth): (usize, usize),
    ) -> Result<(), String> {
        for selection in &selections.items {
            self.selections += 1;
            if self.selections > MAX_SELECTIONS || depth > MAX_DEPTH {
                return Err("the query has more than 10,000 fields, or more than 64 levels".into());
            }
            match selection {
                Selection::Field(field) => self.field(field, place, (parent, depth))?,
                Selection::InlineFragment(it) => {
                    self.selections(&it.selection_set, place, (parent, depth + 1))?
                }
                Selection::FragmentSpread(it) => {
                    let name = it.fragment_name;
                    let fragment =
                        *self.fragments.get(name).ok_or(format!("no fragment is called {name}"))?;
                    self.selections(fragment, place, (parent, depth + 1))?;
                }
            }
        }
        Ok(())
    }

    fn field(
        &mut self,
        field: &Field<'a, &'a str>,
        place: Place,
        (parent, depth): (usize, usize),
    ) -> Result<(), String> {
        let (name, key) = (field.name, field.alias.unwrap_or(field.name));
        if key.len() > MAX_NAME || self.query.ids.len() > MAX_IDS {
            return Err("a name is over 128 bytes, or ids are asked for in over 256 places".into());
        }
        let next = self.keys.len() + 1;
        let (earlier, number) = *self.keys.entry((parent, key)).or_insert((name, next));
        // Or text that the command wrote could pass for an id.
        if earlier != name {
            return Err(format!("`{key}` stands for two fields"));
        }
        let below = match place {
            Place::Queries => self.top_query(field)?,
            Place::Mutations => self.mutation(field)?,
            Place::Inner if name == CLONE_TOKEN => return Err(format!("`{name}` is a credential")),
            Place::Inner if is_inner(name) => Place::Inner,
            Place::Inner => Place::Outer,
            Place::Outer if is_outer(name) => Place::Outer,
            Place::Outer => {
                let (way, repository) = (self.path.join("."), self.repository);
                return Err(format!("`{name}` of `{way}` may lie outside {repository}"));
            }
            Place::Public => Place::Public,
        };
        // Further down, these choose among all the repositories of an owner.
        let chooses = |(key, _): &(&str, _)| name == "repository" || key.starts_with("repository");
        if place != Place::Queries && field.arguments.iter().any(chooses) {
            return Err(format!("only {} may be asked about", self.repository));
        }
        if self.path.is_empty() {
            self.query.summary +=
                &format!("{}{name}", if self.query.summary.is_empty() { "" } else { " " });
        }
        self.path.push(key);
        if place == Place::Inner && name == "id" && number == next {
            self.query.ids.push(self.path.iter().map(|key| key.to_string()).collect());
        }
        self.selections(&field.selection_set, below, (number, depth + 1))?;
        self.path.pop();
        Ok(())
    }

    fn top_query(&self, field: &Field<'a, &'a str>) -> Result<Place, String> {
        let text = |name| Ok::<_, String>(self.text(field, &[name])?.unwrap_or_default());
        let repository = self.repository;
        let is_ours = match field.name {
            "__schema" | "__type" | "__typename" | "rateLimit" => return Ok(Place::Public),
            "viewer" | "user" | "organization" => return Ok(Place::Outer),
            "node" => return self.require_known(text("id")?).map(|()| Place::Inner),
            "repository" => {
                format!("{}/{}", text("owner")?, text("name")?).eq_ignore_ascii_case(repository)
            }
            "search" => text("type")?.starts_with("ISSUE") && keeps_to(text("query")?, repository),
            _ => false,
        };
        match is_ours {
            true => Ok(Place::Inner),
            false => Err(format!("`{}` may lead outside {repository}", field.name)),
        }
    }

    fn mutation(&self, field: &Field<'a, &'a str>) -> Result<Place, String> {
        let Some((name, key)) = MUTATIONS.into_iter().find(|(name, _)| *name == field.name) else {
            return Err(format!("`{}` is no change to a pull request or a comment", field.name));
        };
        let mut others = self.input_keys(field)?.into_iter();
        if let Some(other) = others.find(|other| *other != key && !is_input(other)) {
            let other = String::from_iter(other.chars().take(MAX_NAME));
            return Err(format!("{other:?} of `{name}` may reach outside {}", self.repository));
        }
        let input = |key| self.text(field, &["input", key]);
        self.require_known(input(key)?.unwrap_or_default())?;
        // These would take the place of the one that was checked.
        for other in ["headRepositoryId", "pullRequestReviewId"] {
            if let Some(id) = input(other)? {
                self.require_known(id)?;
            }
        }
        if name == REVIEW && !matches!(input("event")?, Some("COMMENT" | "REQUEST_CHANGES")) {
            return Err(
                "an approval can set off a merge, so a review may only comment or request changes"
                    .into(),
            );
        }
        Ok(Place::Inner)
    }

    fn input_keys<'c>(&'c self, field: &'c Field<'a, &'a str>) -> Result<Vec<&'c str>, String> {
        let unclear = || format!("give `{}` just an `input`, of at most 64 keys", field.name);
        match &field.arguments[..] {
            [(_, Literal::Object(fields))] if fields.len() <= MAX_KEYS => {
                Ok(fields.keys().copied().collect())
            }
            [(_, Literal::Variable(name))] => {
                let fields = self.variables[*name].as_object().ok_or_else(unclear)?;
                if fields.len() > MAX_KEYS {
                    return Err(unclear());
                }
                // A key that is null names nothing.
                Ok(fields.iter().filter(|it| !it.1.is_null()).map(|it| it.0.as_str()).collect())
            }
            _ => Err(unclear()),
        }
    }

    fn require_known(&self, id: &str) -> Result<(), String> {
        match (self.is_known)(id) {
            true => Ok(()),
            false => Err(format!(
                "no query about {} has given the id {id:?}; ask for it first",
                self.repository
            )),
        }
    }

    /// The text of an argument, or of a key in it. Of two keys of one name in an object this sees
    /// the last, but GraphQL refuses such a query.
    fn text<'c>(
        &'c self,
        field: &'c Field<'a, &'a str>,
        path: &[&'c str],
    ) -> Result<Option<&'c str>, String> {
        let unclear = || format!("give `{}` once, as text, and not by a default", path.join("."));
        let mut given = field.arguments.iter().filter(|(name, _)| path.first() == Some(name));
        let (mut literal, mut keys) = (given.next().map(|it| &it.1), &path[1..]);
        if given.next().is_some() {
            return Err(unclear());
        }
        if let (Some(Literal::Object(fields)), [key]) = (literal, keys) {
            (literal, keys) = (fields.get(key), &[]);
        }
        match (literal, keys) {
            (None | Some(Literal::Null), _) => Ok(None),
            (Some(Literal::String(text)), []) if text.len() <= MAX_TEXT => Ok(Some(text)),
            (Some(Literal::Enum(word)), []) if word.len() <= MAX_TEXT => Ok(Some(word)),
            (Some(Literal::Variable(name)), _) => {
                let variable = self.variables.get(name).ok_or_else(unclear)?;
                match keys.first().map_or(variable, |key| &variable[key]) {
                    Value::Null => Ok(None),
                    Value::String(text) if text.len() <= MAX_TEXT => Ok(Some(text)),
                    _ => Err(unclear()),
                }
            }
            _ => Err(unclear()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: &str = r#"repository(owner: "Acme", name: "app")"#;

    fn check(query: &str) -> Result<Query, String> {
        let wide = (0..MAX_KEYS).map(|key| (key.to_string(), Value::Null));
        let variables = json!({
            "other": "secret",
            "ours": { "pullRequestId": "PR", "event": "APPROVE", "projectIds": null },
            "wide": Value::from_iter(wide.chain([("pullRequestId".into(), "PR".into())])),
            "beyond": { "pullRequestId": "PR", "projectIds": ["other"] },
        });
        let body = json!({ "query": query.replace("OURS", OURS), "variables": variables });
        Query::check(body.to_string().as_bytes(), "acme/app", &|id| id == "PR").map(|it| it.0)
    }

    #[test]
    fn the_repository_is_read_and_its_pull_requests_are_written() {
        for query in [
            "{ viewer { login } OURS { parent { owner { login } } pullRequests { nodes { body } } } }",
            r#"query { node(id: "PR") { ...f } } fragment f on PullRequest { comments { nodes { body } } }"#,
            r#"{ search(type: ISSUE, query: "label:\"a b\" repo:acme/app") { nodes { body } } }"#,
            r#"mutation { addComment(input: { subjectId: "PR", body: "mergePullRequest" }) { subject { id } } }"#,
            "mutation { updatePullRequest(input: $ours) { pullRequest { id } } }",
            r#"{ search(type: ISSUE, query: "( label:a,\"b (c\" -\"d\" ) repo:acme/app") { issueCount } }"#,
        ] {
            check(query).map_err(|why| format!("{query}: {why}")).unwrap();
        }
    }

    #[test]
    fn nothing_leads_to_a_merge_a_ref_or_another_repository() {
        for query in [
            "mutation { mergePullRequest(input: $ours) { id } }",
            "mutation { addComment: enablePullRequestAutoMerge(input: $ours) { id } }",
            "mutation { ...f } fragment f on Mutation { ... on Mutation { updateRef(input: $ours) { id } } }",
            "mutation { addPullRequestReview(input: $ours) { id } }",
            r#"mutation { addComment(input: { subjectId: "other" }) { id } }"#,
            "query a { viewer { login } } mutation b { deleteRef(input: $ours) { id } }",
            "{ viewer { login } } #\r mutation { deleteRef(input: $ours) { id } }",
            r#"{ repository(owner: "acme", name: $other) { id } }"#,
            r#"{ repository(owner: "acme", name: "app", name: "secret") { id } }"#,
            r#"query($name: String = "secret") { repository(owner: "acme", name: $name) { id } }"#,
            r#"{ OURS { owner { repository(name: "secret") { description } } } }"#,
            "{ OURS { owner { repositories { nodes { name } } } } }",
            "{ OURS { parent { tempCloneToken } } }",
            "{ OURS { name: tempCloneToken } }",
            "mutation { updatePullRequest(input: $beyond) { id } }",
            "mutation { updatePullRequest(input: $wide) { id } }",
            r#"mutation { replaceActorsForAssignable(input: { assignableId: "PR", agentAssignment: $other }) { id } }"#,
            r#"{ search(type: ISSUE, query: "repo:acme/app\",acme/secret\"") { issueCount } }"#,
            r#"{ search(type: ISSUE, query: "-( repo:acme/app )") { issueCount } }"#,
            r#"{ search(type: ISSUE, query: "a:b\"c -\"x repo:acme/app y\" a:d\"e") { issueCount } }"#,
            &format!(
                r#"{{ search(type: ISSUE, query: "repo:acme/app {}") {{ issueCount }} }}"#,
                "a".repeat(MAX_TEXT)
            ),
            "{ OURS { issueTypes { nodes { issues { nodes { id } } } } } }",
            "{ OURS { issues(repositoryId: $other) { nodes { id } } } }",
            r#"mutation($h: ID = "x") { createPullRequest(input: { repositoryId: "PR", headRepositoryId: $h }) { id } }"#,
            r#"{ search(type: ISSUE, query: "repo:acme/app @acme") { issueCount } }"#,
            &format!("{{ OURS {{ {}: id }} }}", "a".repeat(MAX_NAME + 1)),
            &format!(
                "{{ OURS {{ {} }} }}",
                String::from_iter((0..300).map(|it| format!("a{it}: id ")))
            ),
            "{ OURS { issues { nodes { author { ... on User { issues { nodes { body } } } } } } } }",
            "{ OURS { issueOrPullRequest { ... on Issue { id: body } ... on PullRequest { id } } } }",
            r#"{ node(id: "other") { id } }"#,
            r#"{ organization(login: "acme") { repositories { totalCount } } }"#,
            r#"{ search(type: ISSUE, query: "repo:acme/app OR a") { issueCount } }"#,
            r#"{ search(type: ISSUE, query: "repo:acme/app org:acme") { issueCount } }"#,
            r#"{ search(type: ISSUE, query: "\"a repo:acme/app b\"") { issueCount } }"#,
            "{ OURS { ...f } } fragment f on Repository { ...f ...f }",
            &"{ a ".repeat(20_000),
            &format!("{{ a(b: {}) }}", "[".repeat(20_000)),
        ] {
            assert!(check(query).is_err(), "{query}");
        }
    }

    #[test]
    fn only_the_ids_of_the_repositorys_own_objects_are_learnt() {
        let query = check("{ r: OURS { id parent { id } issues { nodes { key: id id: body } } } }")
            .unwrap();
        let issues = json!({ "nodes": [{ "key": "I", "id": "written" }] });
        let answer =
            json!({ "data": { "r": { "id": "R", "parent": { "id": "P" }, "issues": issues } } });
        assert_eq!(query.ids_in(&answer), ["R", "I"]);
    }
}
