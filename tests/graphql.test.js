// examples/graphql.yaml in workerd, between Apollo's client and graphql-yoga.

import assert from "node:assert/strict";
import { hash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { ApolloClient, gql, HttpLink, InMemoryCache } from "@apollo/client";
import { BatchHttpLink } from "@apollo/client/link/batch-http";
import { PersistedQueryLink } from "@apollo/client/link/persisted-queries";
import { createSchema, createYoga } from "graphql-yoga";
import { cookiesOf, exampleRules, FOR_PASSES, start, times } from "./support/fleet.js";

const typeDefs = `
  scalar File
  type Query { product(id: Int!): String }
  type Mutation { login(email: String!, password: String!): Boolean, upload(file: File!): String }`;
const PRODUCT = gql`query Product($id: Int!) { product(id: $id) }`;
const LOGIN = gql`mutation SignIn($email: String!) { login(email: $email, password: "guess") }`;

/** `logins` has the account of each login that yoga has run. */
async function api(t, rules = exampleRules("graphql")) {
  const logins = [];
  const resolvers = {
    Query: { product: (_, { id }) => `product ${id}` },
    Mutation: {
      login(_, { email, password }, { res }) {
        logins.push(email);
        if (password === "right") res.setHeader("x-login", "ok");
        return password === "right";
      },
      upload: async (_, { file }) => hash("sha256", await file.bytes()),
    },
  };
  const yoga = createYoga({ schema: createSchema({ typeDefs, resolvers }), batching: { limit: 200 }, logging: false });
  const server = createServer(yoga);
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  const bindings = { ...FOR_PASSES, RLTBE_ORIGIN: `http://127.0.0.1:${server.address().port}` };
  const fleet = await start(t, rules, { ledger: true, isolates: 2, bindings });
  const post = (body, { headers, ...request } = {}) =>
    fleet.send("/graphql", {
      method: "POST",
      headers: { "content-type": "application/json", ...headers },
      body: JSON.stringify(body),
      ...request,
    });
  const link = { uri: `http://127.0.0.1:${fleet.ports[0]}/graphql`, headers: { "cf-connecting-ip": "192.0.2.1" } };
  return { fleet, logins, post, link };
}

const client = (link) => new ApolloClient({ link, cache: new InMemoryCache() });
const guess = (email) => `login(email: "${email}", password: "guess")`;
const hundred = (each) => Array.from({ length: 100 }, (_, at) => each(at));

test("a hundred logins pay for just what yoga runs, however they are asked for", async (t) => {
  const { fleet, logins, post } = await api(t);
  const aliases = (email) => hundred((at) => `a${at}: ${guess(email(at))}`).join(" ");
  const shapes = [
    (email) => ({ query: `mutation { ${aliases(email)} }` }),
    (email) => ({ query: `mutation { ...F ...F } fragment F on Mutation { ... on Mutation { ${aliases(email)} } }` }),
    (email) => ({
      query: `mutation SignIn { ${guess("decoy")} } mutation Products { ${aliases(email)} }`,
      operationName: "Products",
    }),
    (email) => hundred((at) => [{ query: "{ product(id: 1) }" }, { query: `mutation { ${guess(email(at))} }` }]).flat(),
  ];
  for (const [turn, shape] of shapes.entries()) {
    const request = { ip: `10.0.0.${turn}`, on: turn % 2 };
    const atOneAccount = await post(
      shape(() => "ada"),
      request,
    );
    assert.deepEqual([atOneAccount.status, logins.length], [429, 100 * turn]);

    const callsBefore = (await fleet.ledgerCalls()).length;
    const spread = await post(
      shape((at) => `user${at}`),
      request,
    );
    assert.deepEqual([spread.status, logins.length], [200, 100 * (turn + 1)]);
    assert.match(spread.headers.ratelimit, /"gql-login-address";r=0;/);
    assert.ok((await fleet.ledgerCalls()).length - callsBefore < 25);
    assert.equal((await post({ query: "{ product(id: 1) }" }, request)).status, 200);
  }
  const tries = (email) => times(2, async () => (await post({ query: `mutation { ${guess(email)} }` })).status);
  assert.deepEqual((await tries("user42")).sort(), [200, 429]);
  assert.deepEqual(await tries("decoy"), [200, 200]);
});

test("an ordinary batch from Apollo's client passes, and only its login pays", async (t) => {
  const { logins, link } = await api(t);
  const apollo = client(new BatchHttpLink({ ...link, batchMax: 20 }));
  const batch = () =>
    Promise.all([
      apollo.mutate({ mutation: LOGIN, variables: { email: "ada" } }),
      times(9, (id) => apollo.query({ query: PRODUCT, variables: { id }, fetchPolicy: "no-cache" })),
    ]);
  for (let turn = 0; turn < 5; turn++) assert.equal((await batch())[1][8].data.product, "product 8");
  await assert.rejects(batch(), { statusCode: 429 });
  assert.equal(logins.length, 5);
});

test("Apollo's persisted queries come again with their text, alone, by GET and in batches", async (t) => {
  const { logins, link } = await api(t);
  const links = [new HttpLink(link), new BatchHttpLink(link)];
  for (const [turn, last] of links.entries()) {
    const sha256 = (text) => hash("sha256", text);
    const apollo = client(new PersistedQueryLink({ sha256, useGETForHashedQueries: turn === 0 }).concat(last));
    const products = await times(3, (id) => apollo.query({ query: PRODUCT, variables: { id } }));
    assert.equal(products[2].data.product, "product 2");
    const logIn = () => apollo.mutate({ mutation: LOGIN, variables: { email: `user${turn}` } });
    for (let guesses = 0; guesses < 5; guesses++) await logIn();
    await assert.rejects(logIn(), { statusCode: 429 });
  }
  assert.equal(logins.length, 10);
});

test("the owner's device logs in while a stranger guesses", async (t) => {
  const { post } = await api(t);
  const right = { query: 'mutation { login(email: "ada", password: "right") }' };
  const cookie = cookiesOf(await post(right));
  const guesses = await times(9, (at) => post({ query: `mutation { ${guess("ada")} }` }, { ip: `10.0.0.${at}` }));
  assert.deepEqual(guesses.filter(({ status }) => status === 200).map(cookiesOf), Array(5).fill(""));
  assert.equal((await post(right)).status, 429);
  assert.deepEqual((await post(right, { headers: { cookie }, on: 1 })).json, { data: { login: true } });
});

test("a small upload reaches yoga whole, beside a body rule too, and a login inside one is counted", async (t) => {
  const rules = exampleRules("graphql");
  rules.rules.push({ name: "named", match: { body: { operationName: "Import" } }, rate: "1/day" });
  const { logins, link } = await api(t, rules);
  const bytes = crypto.getRandomValues(new Uint8Array(50_000));
  const upload = (fields, operationName) => {
    const query = `mutation ${operationName}($file: File!) { upload(file: $file) ${fields} }`;
    const body = new FormData();
    body.set("operations", JSON.stringify({ query, operationName, variables: { file: null } }));
    body.set("map", '{ "0": ["variables.file"] }');
    body.set("0", new File([bytes], "photo.png"));
    return fetch(link.uri, { method: "POST", body });
  };
  assert.deepEqual(await (await upload("", "Import")).json(), { data: { upload: hash("sha256", bytes) } });
  assert.equal((await upload("", "Import")).status, 429);
  await times(9, () => upload(guess("ada"), "Photo"));
  assert.equal(logins.length, 5);
});

test("a document that is huge, deep or in a cycle gets a 400, and the Wasm goes on", async (t) => {
  const { fleet, post } = await api(t);
  const documents = [
    `{ ${"a ".repeat(20_000)} }`,
    "{a".repeat(14_000),
    `{ a(b: ${"[".repeat(14_000)}) }`,
    `{ ${"?".repeat(60_000)} }`,
    "{ ...A } fragment A on Query { ...B } fragment B on Query { ...A }",
  ];
  for (const query of documents) {
    const { status, json } = await post({ query });
    assert.deepEqual([status, json.detail.includes("GraphQL")], [400, true], query.slice(0, 20));
  }
  const deepest = `${"{... ".repeat(97)}{ product(id: 1) ${"}".repeat(98)}`;
  assert.deepEqual((await post({ query: deepest })).json, { data: { product: "product 1" } });
  assert.deepEqual(fleet.logged("wasm_failed"), []);
});
