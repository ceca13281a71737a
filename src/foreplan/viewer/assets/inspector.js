// All about one step.
import { useState } from "hooks";
import { Call } from "calls";
import { duration } from "format";
import { html } from "html";
import { Effect, Mark, Notice, Paged, Section, Status, Value, Values } from "parts";
import { change, linkTo } from "place";
import { snapshot, wholeStep } from "source";

const Links = ({ steps }) => html`
  <div class="links">
    <${Paged} items=${steps} size=${40} each=${({ id, status }) => html`
      <button onClick=${() => change({ step: id })}><${Mark} status=${status} />${id}</button>`} />
  </div>`;

export function Inspector({ run, step, now }) {
  const [whole, setWhole] = useState({});
  const { args, result } = whole.status === step.status ? whole : step;
  const onWhole = !snapshot && (() => wholeStep(run.id, step.id).then(setWhole, (lost) => setWhole({ lost })));
  const current = run.steps.filter((other) => !other.is_replaced), awaited = new Set(step.waits_for);
  const calls = run.calls.filter((call) =>
    call.step === step.id.replace(/@\d+$/, "") &&
    step.attempts.some(({ start, end }) => start <= call.start && call.start <= (end ?? Infinity)));
  const related = {
    "Steps inside": current.filter((other) => other.loop === step.id),
    "Part of": current.filter((other) => other.id === step.loop),
    "Waits for": current.filter((other) => awaited.has(other.id)),
    "Holds up": current.filter((other) => other.waits_for.includes(step.id)),
  };
  return html`
    <aside class="inspector" aria-label="Step">
      <header>
        <h2>${step.id}</h2><${Status} status=${step.status} /><${Effect} effect=${step.effect} />
        <button class="quiet" aria-label="Close" onClick=${() => change({ step: null })}>✕</button>
      </header>
      <code class="written">${step.written}</code>
      <${Notice}>${whole.lost?.message ?? step.error}<//>
      ${step.is_replaced && html`<p class="aside">A revision has replaced this step.</p>`}
      ${step.reused_from && html`<p class="aside">Not run again: <code>${step.reused_from}</code> had made this call.</p>`}
      ${step.child && html`<p><a href=${linkTo({ run: step.child })}>Open its run</a></p>`}
      ${step.code && html`<${Section} title="Code"><${Value} value=${{ text: step.code }} /><//>`}
      ${args.length > 0 && html`<${Section} title="Arguments"><${Values} values=${args} onWhole=${onWhole} /><//>`}
      ${result && html`<${Section} title="Result"><${Value} value=${result} onWhole=${onWhole} /><//>`}
      ${step.attempts.length > 0 && html`
        <${Section} title="Attempts">${step.attempts.map(({ start, end, outcome, error }) => html`
          <div class="attempt">
            <${Mark} status=${outcome} /><span>${error ?? outcome}</span>
            <small>${duration((end ?? now) - start)}, at ${duration(start)}</small>
          </div>`)}
        <//>`}
      ${calls.length > 0 && html`
        <${Section} title="Model calls">
          <${Paged} items=${calls} size=${20} each=${(call) => html`<${Call} call=${call} now=${now} />`} />
        <//>`}
      ${Object.entries(related).map(([title, steps]) =>
        steps.length > 0 && html`<${Section} title=${title}><${Links} steps=${steps} /><//>`)}
    </aside>`;
}
