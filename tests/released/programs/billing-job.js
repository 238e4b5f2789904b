// A billing job as the manual has it: node billing-job.js URL TOKEN

const [base, token] = process.argv.slice(2);
const ask = (query, headers) =>
  fetch(`${base}/.rltbe/usage?rule=monthly&period=previous${query}`, {
    headers: { authorization: `Bearer ${token}`, ...headers },
  });

const invoices = [];
for (let cursor = ""; cursor !== undefined; ) {
  const { usage, next } = await (await ask(`&limit=1${cursor}`)).json();
  invoices.push(...usage.map((row) => `${row.label} owes for ${row.used} of ${row.limit} until ${row.period_end}`));
  cursor = next === null ? undefined : `&cursor=${next}`;
}

// The spreadsheet takes its columns by position.
const [, ...lines] = (await (await ask("", { accept: "text/csv" })).text()).trim().split("\r\n");
const total = lines.reduce((sum, line) => sum + Number(line.split(",")[2]), 0);
console.log([...invoices.sort(), `${total} in all`].join("\n"));
