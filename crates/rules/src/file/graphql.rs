//! What a rules file may say of GraphQL.

use crate::value::{List, Pattern, given};

section! {
    /// A root field of a GraphQL operation. A rule charges for each one that matches.
    #[serde(expecting = "a root field, such as { \"field\": \"login\" }")]
    pub struct GraphqlMatch {
        /// Its name in the schema, whatever its alias.
        pub field: List<Pattern>,
        /// Default: any.
        #[serde(default, rename = "type", deserialize_with = "given")]
        pub operation: Option<List<Operation>>,
    }

    #[derive(Copy)]
    pub enum Operation {
        Query,
        Mutation,
        Subscription,
    }

    #[derive(Default)]
    pub struct Graphql {
        #[serde(default)]
        pub persisted: Persisted,
    }

    /// What becomes of a persisted query that comes without its text.
    #[derive(Copy, Default)]
    pub enum Persisted {
        /// The client is told to send the text.
        #[default]
        Ask,
        /// It passes, and matches no `graphql` condition. For a server that runs only listed queries.
        Allow,
    }
}
