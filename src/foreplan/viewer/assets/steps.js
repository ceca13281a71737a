// The steps as an outline. A loop's iterations, a block's calls and a sub-agent's run are nested.
import { useState } from "hooks";
import { timeTaken } from "format";
import { classes, html } from "html";
import { arrowsAmong } from "keys";
import { Effect, Empty, Mark, Notice, Paged } from "parts";
import { linkTo } from "place";
import { useRun } from "source";

const OPEN_UP_TO = 12;

export function Steps({ run, now, chosen }) {
  const [search, setSearch] = useState("");
  if (!run.steps.length) return html`<${Empty} title="No steps" />`;
  const words = search.toLowerCase().split(/\s+/);
  const matches = (step) => words.every((word) => `${step.id} ${step.written} ${step.status}`.toLowerCase().includes(word));
  return html`
    <div class="page" onKeyDown=${arrowsAmong("input, .row > a")}>
      ${run.steps.length > OPEN_UP_TO && html`
        <input type="search" placeholder="Filter by name, tool or status" aria-label="Filter steps" value=${search}
          onInput=${({ target }) => setSearch(target.value)} />`}
      <${Outline} run=${run} now=${now} chosen=${chosen} steps=${search ? run.steps.filter(matches) : null} />
    </div>`;
}

export function Outline({ run, steps, now, chosen, view = "Steps" }) {
  const members = Map.groupBy(run.steps, (step) => (step.is_replaced ? null : step.loop));
  return html`<${Rows} steps=${steps ?? members.get(null) ?? []} shared=${{ run, now, chosen, view, members }} />`;
}

const Rows = ({ steps, shared }) => html`
  <${Paged} items=${steps} each=${(step) => html`
    <${Row} key=${step.id} step=${step} shared=${shared} isAmongFew=${steps.length <= OPEN_UP_TO} />`} />`;

function Row({ step, shared, isAmongFew }) {
  const { run, now, chosen, view, members } = shared;
  const inner = members.get(step.id);
  const [choice, setChoice] = useState(null);
  const isOpen = choice ?? (isAmongFew && !(inner?.length > OPEN_UP_TO) && run.id.split(".").length < 3);
  return html`
    <div class=${classes({ row: true, replaced: step.is_replaced })}>
      ${inner || step.child
        ? html`<button class="twist" aria-label="What is inside ${step.id}" aria-expanded=${isOpen}
            onClick=${() => setChoice(!isOpen)} />`
        : html`<span class="twist" />`}
      <a href=${linkTo({ run: run.id, view, step: step.id })} aria-current=${step.id === chosen}>
        <span class="name"><${Mark} status=${step.status} /><b>${step.id}</b><${Effect} effect=${step.effect} /></span>
        <code>${step.is_replaced && "(replaced) "}${step.written}</code>
        <span class=${step.error ? "error" : "aside"}>${(step.error ?? step.result?.text ?? "").slice(0, 200)}</span>
        <small>${timeTaken(step, now)}</small>
      </a>
    </div>
    ${isOpen && inner && html`<div class="inside"><${Rows} steps=${inner} shared=${shared} /></div>`}
    ${isOpen && step.child && html`<div class="inside"><${Child} id=${step.child} /></div>`}`;
}

function Child({ id }) {
  const { data: run, error } = useRun(id);
  if (!run) return html`<${Notice}>${error}<//>`;
  return html`
    <a class="child" href=${linkTo({ run: id })}>Its run: ${run.title.slice(0, 120)}</a>
    <${Outline} run=${run} now=${run.seconds} />`;
}
