// The Model view: each model call with its prompt and reply, and what became of the planner's replies.
import { useEffect, useRef, useState } from "hooks";
import { count, dollars, duration } from "format";
import { html } from "html";
import { Empty, Notice, PagedList, Section, StatusIcon, Value } from "components";
import { fetchExchange } from "api";

const tokens = (number) => number?.toLocaleString() ?? "–";
const cost = (amount) => (amount === null ? "–" : dollars(amount));

// A step that a revision replaced is listed as `id@1`, but its events have the id alone.
export const originalId = (step) => step.id.replace(/@\d+$/, "");

export const callsOf = (step, calls) => calls.filter((call) =>
  call.step === originalId(step) &&
  step.attempts.some(({ start, end }) => start <= call.start && call.start <= (end ?? Infinity)));

const Text = ({ title, text }) => html`<${Section} title=${title}><${Value} value=${{ text }} /><//>`;

// The messages before the last one from the user are mostly instructions and examples, so they start folded.
function Prompt({ prompt }) {
  const folded = Math.max(prompt.findLastIndex(([role]) => role === "user"), 0);
  const texts = prompt.map(([role, text]) => html`<${Text} title=${`Prompt: ${role}`} text=${text} />`);
  return html`
    ${folded > 0 && html`<details><summary>${count(folded, "earlier message")}</summary>${texts.slice(0, folded)}</details>`}
    ${texts.slice(folded)}`;
}

function Exchange({ run, call }) {
  const [{ exchange, error }, setState] = useState({});
  useEffect(() => {
    fetchExchange(run, call.index).then((exchange) => setState({ exchange }), (error) => setState({ error }));
  }, [call.outcome]);
  if (!exchange) return html`<${Notice}>${error?.message}<//>`;
  const { prompt, why_no_prompt, temperature, reasoning, reply } = exchange;
  return html`
    <div class="exchange">
      ${why_no_prompt ? html`<p class="muted">${why_no_prompt}</p>` : html`<${Prompt} prompt=${prompt} />`}
      ${reasoning && html`<${Text} title="Reasoning" text=${reasoning} />`}
      ${reply !== null && html`<${Text} title=${temperature ? `Reply, at temperature ${temperature}` : "Reply"} text=${reply} />`}
    </div>`;
}

export function Call({ run, call, now, isLinked }) {
  const [isOpen, setOpen] = useState(isLinked), element = useRef();
  useEffect(() => void (isLinked && element.current.scrollIntoView()), [isLinked]);
  const { trial, problems, error, finish } = call;
  const remark = error ?? problems ?? trial?.error;
  return html`
    <details class="call" ref=${element} open=${isOpen} onToggle=${({ target }) => setOpen(target.open)}>
      <summary>
        <span class="name">
          <${StatusIcon} status=${call.outcome} /><b>${call.step ?? `Call ${call.index + 1}`}</b>
          ${call.is_retry && html`<span class="tag">retry</span>`}
          ${call.outcome === "completed" && finish !== "complete" && html`<span class="tag failed">${finish ?? "not used"}</span>`}
          ${trial && html`<span class="tag">trial: ${trial.stop}</span>`}
          ${problems && html`<span class="tag waiting">sent back</span>`}
        </span>
        <span class="model">${call.model}</span>
        <span>${tokens(call.input_tokens)}<i> in</i></span>
        <span>${tokens(call.output_tokens)}<i> out</i></span>
        <span>${cost(call.dollars)}</span>
        <span>${call.end === call.start ? "–" : duration((call.end ?? now) - call.start)}</span>
      </summary>
      ${isOpen && html`<${Exchange} run=${run} call=${call} />`}
    </details>
    ${remark && html`<p class="notice remark ${error ? "failed" : "waiting"}">${remark}</p>`}`;
}

const Vote = ({ phase }) => html`
  <div class="vote">
    <${Text} title="Vote" text=${phase.vote} />
    ${phase.candidates.map((text, index) => html`<details><summary>Plan ${index + 1}</summary><${Value} value=${{ text }} /></details>`)}
  </div>`;

export function Calls({ run, now, route }) {
  if (!run.calls.length) return html`<${Empty} title="No model calls">This run has not called a model.<//>`;
  const inPhases = new Set(run.phases.flatMap((phase) => phase.calls));
  const others = run.calls.filter((call) => !inPhases.has(call.index));
  const row = (call) => html`<${Call} key=${call.index} run=${run} call=${call} now=${now} isLinked=${route.call === `${call.index}`} />`;
  return html`
    <div class="page">
      <${PagedList} items=${run.phases} each=${(phase) => html`
        <section class="phase">
          <header><h2>${phase.title}</h2><span class="muted">${phase.outcome?.split("\n")[0]}</span></header>
          <${PagedList} items=${phase.calls} each=${(index) => row(run.calls[index])} />
          ${phase.vote && html`<${Vote} phase=${phase} />`}
        </section>`} />
      ${others.length > 0 && html`
        <section class="phase"><header><h2>Steps</h2></header><${PagedList} items=${others} each=${row} /></section>`}
      <div class="call total">
        <b>Total</b><span class="model" />
        <span>${tokens(run.usage.input_tokens)}<i> in</i></span>
        <span>${tokens(run.usage.output_tokens)}<i> out</i></span>
        <span>${cost(run.usage.dollars)}</span><span />
      </div>
      <p class="muted">
        ${run.predates_prompts ? "An earlier version of Foreplan started this run, so its prompts were not kept." : "Expand a call for its prompt and reply."}
      </p>
    </div>`;
}
