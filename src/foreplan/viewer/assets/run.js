// One run: its status, its open questions, and a tab for each view.
import { useEffect, useMemo, useRef } from "hooks";
import { Approvals } from "approvals";
import { Calls } from "calls";
import { Controls, Questions, Remark, Waits } from "decisions";
import { Evidence } from "evidence";
import { count, dollars, duration, formatTime } from "format";
import { Graph } from "graph";
import { html } from "html";
import { Inspector } from "inspector";
import { useKeys } from "keys";
import { Empty, Notice, PagedList, Status, Value } from "components";
import { linkTo, updateRoute } from "route";
import { Plan } from "plan";
import { Searches } from "searches";
import { useClock, useRun } from "api";
import { Steps } from "steps";
import { Timeline } from "timeline";

const Log = ({ run }) => html`
  <div class="page log"><${PagedList} items=${run.log} size=${1000} each=${(line) => html`<div>${line}</div>`} /></div>`;

function viewsOf(run) {
  const views = [
    { name: "Graph", View: Graph },
    { name: "Timeline", View: Timeline },
    { name: "Steps", View: Steps, badge: run.steps.length },
    { name: "Plan", View: Plan, badge: run.revisions.length && count(run.revisions.length, "revision") },
    { name: "Model", View: Calls, badge: run.calls.length },
    run.trees.length && { name: "Search", View: Searches },
    run.answer && { name: "Evidence", View: Evidence },
    { name: "Log", View: Log },
  ];
  return views.filter(Boolean);
}

// Scroll to an element when a choice changes, since a long table of approvals may have pushed it out of sight.
function useRevealed(selector, choice) {
  const shown = useRef(choice);
  useEffect(() => {
    if (shown.current !== choice) document.querySelector(selector).scrollIntoView({ block: "nearest" });
    shown.current = choice;
  }, [choice]);
}

export function Run({ id, route }) {
  const { data: run, error } = useRun(id);
  if (run) return html`<${LoadedRun} run=${run} route=${route} error=${error} />`;
  return error ? html`<${Empty} title="This run cannot be shown">${error}<//>` : html`<${Empty} title="Loading…" />`;
}

function LoadedRun({ run, route, error }) {
  const views = viewsOf(run), now = useClock(run);
  const { View, name } = views.find((view) => view.name === route.view) ?? views[0];
  const step = run.steps.find((step) => step.id === route.step);
  const approvals = useMemo(() => html`<${Approvals} run=${run} />`, [run]); // not at each tick of the clock
  useEffect(() => void (document.title = `${run.status} · ${run.title.slice(0, 60)} · Foreplan`), [run]);
  useRevealed(".body", `${route.view} ${route.step}`);
  useKeys({
    ...Object.fromEntries(views.map((view, index) => [index + 1, () => updateRoute({ view: view.name })])),
    Escape: () => updateRoute({ step: null }),
    d: () => (document.querySelector("tr:not([hidden]) .tick[tabindex='0']:enabled") ?? document.querySelector(".question"))?.focus(),
  });
  return html`
    <div class="head">
      <${Heading} run=${run} now=${now} />
      ${approvals}
      <${Questions} run=${run} />
      <${Waits} run=${run} />
      <${Notice}>${error}<//>
      <${Remark} run=${run} />
      ${(!(run.has_questions || (run.waits.length > 0 && run.status === "waiting")) || run.has_decisions) && html`
        <${Notice} kind=${run.status === "failed" ? "failed" : "waiting"}>
          ${run.has_decisions ? !run.is_live && "The decision is recorded. The run has not resumed yet." : run.reason}
        <//>`}
      ${run.warnings.slice(0, 5).map((warning) => html`<${Notice} kind="waiting">${warning}<//>`)}
      ${run.output && html`<div class="output"><h3>Output</h3><div><${Value} value=${run.output} /></div></div>`}
    </div>
    <nav class="tabs" aria-label="Views">
      ${views.map((view) => html`
        <button aria-current=${view.name === name} onClick=${() => updateRoute({ view: view.name })}>
          ${view.name}${view.badge ? html`<span class="tag">${view.badge.toLocaleString()}</span>` : ""}
        </button>`)}
    </nav>
    <div class="body">
      <div class="view"><${View} run=${run} now=${now} selected=${step?.id} route=${route} /></div>
      ${step && html`<${Inspector} key=${step.id} run=${run} step=${step} now=${now} />`}
    </div>`;
}

function Heading({ run, now }) {
  const { model_calls, input_tokens, output_tokens, dollars: cost } = run.usage;
  const parts = run.id.split(".");
  const facts = [
    formatTime(run.started_at),
    duration(now),
    model_calls && count(model_calls, "model call"),
    input_tokens + output_tokens && count(input_tokens + output_tokens, "token"),
    cost && dollars(cost),
  ];
  return html`
    <h1 title=${run.title}>${run.title}</h1>
    <div class="facts">
      <${Status} status=${run.status} />
      <code>${parts.slice(0, -1).map((part, depth) => html`
        <a href=${linkTo({ run: parts.slice(0, depth + 1).join(".") })} title="Parent run">${part}</a>${" › "}`
      )}${parts.at(-1)}</code>
      ${facts.filter(Boolean).map((fact) => html`<span>${fact}</span>`)}
      <${Controls} run=${run} />
    </div>`;
}
