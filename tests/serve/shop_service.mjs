// A service with one token for all its customers. Each line of stdin is a call, and each line of stdout its answer.
import { createInterface } from "node:readline";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const client = new Client({ name: "shop", version: "1.0.0" });
const requestInit = { headers: { Authorization: `Bearer ${process.env.TOKEN}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[2]), { requestInit }));

for await (const line of createInterface({ input: process.stdin })) {
  const [name, args, customer, chat] = JSON.parse(line);
  const _meta = { "holdgate/principal": customer, "holdgate/thread": chat };
  console.log(JSON.stringify(await client.callTool({ name, arguments: args, _meta })));
}
await client.close();
