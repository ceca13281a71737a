// The Plan view: the script, its reviews, the plans that were only tried, and each revision as a diff.
import { html } from "html";
import { Empty, PagedList, Section, Values } from "components";

const LINE_CLASSES = { "+": "added", "-": "removed", "@": "gap", "!": "write" };

const Lines = ({ text }) => html`
  <div class="lines" tabindex="0">
    <${PagedList} items=${text.split("\n")} size=${1000} each=${(line) => html`<div class=${LINE_CLASSES[line[0]]}>${line || " "}</div>`} />
  </div>`;

const Review = ({ review, number }) => html`
  <${Section} title=${`Version ${number}${review.score ? `, scored ${review.score}` : ""}${review.is_chosen ? ", chosen" : ""}`}>
    ${review.findings.map(({ kind, step, note }) => html`<p><span class="tag">${kind}</span> <code>${step}</code> ${note}</p>`)}
    ${!review.findings.length && html`<p class="muted">No findings.</p>`}
  <//>`;

export function Plan({ run }) {
  return html`
    <div class="page">
      ${run.thread && html`<${Section} title="Thread"><p>${run.thread}</p><//>`}
      ${run.context.length > 0 && html`<${Section} title="Context"><${Values} values=${run.context} /><//>`}
      ${run.inputs.length > 0 && html`<${Section} title="Inputs"><${Values} values=${run.inputs} /><//>`}
      ${run.revisions.map(({ reason, diff }, index) => html`
        <${Section} title=${`Revision ${index + 1}`}>
          <p class="reason">${reason}</p><${Lines} text=${diff || "  (the plan is unchanged)"} />
        <//>`)}
      ${run.plan
        ? html`<${Section} title=${run.revisions.length ? "Current plan" : "Plan"}>
            <${Lines} text=${run.plan} />
            ${/^!/m.test(run.plan) && html`<p class="muted">Lines marked ! have side effects.</p>`}
          <//>`
        : html`<${Empty} title="No accepted plan">No plan has passed the check and any required review.<//>`}
      ${run.reviews.map((review, index) => html`<${Review} review=${review} number=${index + 1} />`)}
      ${run.trials.map(({ plan, stop, error }) => html`
        <${Section} title="Tried, and not chosen">
          <p class="reason">${error || stop}</p><${Lines} text=${plan} />
        <//>`)}
    </div>`;
}
