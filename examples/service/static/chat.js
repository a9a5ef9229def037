// Whatever comes from the server is set as text, and never as HTML.
const $ = (id) => document.getElementById(id);
const name = new URLSearchParams(location.search).get("chat") || "General";
const url = `/chats/${encodeURIComponent(name)}`;
const STATUSES = { ok: "done", pending: "needs approval" };
const STOPS = { pending: "A manager has to approve this. The chat goes on once they have decided." };
let streaming = false;
// The saved events that are on the screen, or null while it also shows a stream's.
let shown = null;

function add(kind, text = "") {
  const line = Object.assign(document.createElement("p"), { className: kind, textContent: text });
  return $("log").appendChild(line);
}

function show(event) {
  const draft = $("log").querySelector(".draft");
  const tool = event.tool?.replaceAll("_", " ");
  if (event.type === "text") {
    (draft ?? add("agent draft")).textContent += event.text;
  } else if (event.type === "customer" || event.type === "agent") {
    draft?.remove();
    add(event.type, event.text);
  } else if (event.type === "call") {
    add("tool running", `${tool}…`).dataset.tool = tool;
  } else if (event.type === "outcome") {
    const call = [...$("log").querySelectorAll(".running")].find((each) => each.dataset.tool === tool);
    const textContent = `${tool}: ${STATUSES[event.status] ?? event.status}`;
    Object.assign(call ?? add(""), { className: "tool", textContent });
  } else if (event.type === "done" && event.stop !== "done") {
    add("label", STOPS[event.stop] ?? "The agent had to stop. Send another message to go on.");
  }
  $("log").scrollTop = $("log").scrollHeight;
}

// This also brings in what the agent did after a manager's decision, in whichever worker.
async function refresh() {
  const response = await fetch(url);
  if (!response.ok) return;
  const chat = await response.json();
  const events = JSON.stringify(chat.events);
  if (streaming || events === shown) return;
  shown = events;
  $("shop").textContent = `${chat.tenant} support`;
  $("who").textContent = chat.customer;
  $("model").textContent = chat.model;
  const links = [...new Set([...chat.chats, name])].map((each) => {
    const href = `?${new URLSearchParams({ chat: each })}`;
    const ariaCurrent = each === name ? "page" : null;
    return Object.assign(document.createElement("a"), { href, ariaCurrent, textContent: each });
  });
  $("chats").replaceChildren(...links);
  $("log").replaceChildren();
  chat.events.forEach(show);
  if (chat.events.at(-1)?.type === "done") $("broken").hidden = true;
  return chat.events;
}

async function send(message) {
  streaming = $("broken").hidden = true;
  let last, arrived;
  try {
    const headers = { "Content-Type": "application/json" };
    const response = await fetch(url, { method: "POST", headers, body: JSON.stringify({ message }) });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
      const lines = (rest + chunk.value).split("\n");
      rest = lines.pop();
      for (const line of lines) {
        show((last = JSON.parse(line)));
        arrived ||= last.type === "customer";
      }
    }
  } catch {
    // The worker or the connection is gone, which the lines below tell the customer.
  }
  if (!arrived) $("write").elements.message.value ||= message;
  $("broken").hidden = last?.type === "done";
  $("log").querySelectorAll(".draft, .running").forEach((each) => each.remove());
  streaming = false;
  shown = null;
}

$("write").addEventListener("submit", (event) => {
  event.preventDefault();
  const message = event.target.elements.message.value.trim();
  if (streaming || !message) return;
  event.target.reset();
  send(message);
});
$("again").addEventListener("click", () => send(""));

const last = (await refresh())?.at(-1);
$("broken").hidden = !last || last.type === "done";
setInterval(() => streaming || refresh().catch(() => {}), 2000);
