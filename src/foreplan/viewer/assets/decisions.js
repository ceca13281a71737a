// A run's questions other than approvals, and the buttons to resume, retry, cancel or undo it.
import { useEffect, useRef, useState } from "hooks";
import { count, formatTime } from "format";
import { html } from "html";
import { Notice } from "components";
import { linkTo } from "route";
import { act, snapshot } from "api";

// The milliseconds for which a new question takes no decision, as a click may be meant for what was there before.
export const READING_DELAY = 500;
const MAX_QUESTIONS = 50;

// A sub-agent's questions are decided in the root run.
export const canAct = (run) => !snapshot && !run.id.includes(".");

function stop(event) {
  event.preventDefault();
  event.stopPropagation();
}

// The handlers of an element whose buttons ignore the second click of a double click, and a held key.
export const ignoreRepeats = {
  onClickCapture: (event) => event.detail > 1 && event.target.closest("button") && stop(event),
  onKeyDownCapture: (event) => event.repeat && event.key === "Enter" && !event.target.matches("textarea") && stop(event),
};

function useAction(run) {
  const [state, setState] = useState({});
  async function send(action) {
    setState({ isBusy: true });
    setState(await act(run.id, action).then(() => ({}), (error) => ({ error: error.message })));
  }
  return { ...state, send };
}

export function Controls({ run }) {
  const { send, isBusy, error } = useAction(run);
  if (!canAct(run)) return null;
  const isStopped = !run.is_over && !run.is_live;
  const canRetry = (run.is_over && run.status === "failed" && !run.undone_by) || run.questions.some((q) => q.kind === "escalation");
  const cancel = () => confirm("Cancel this run permanently?") && send({ verb: "cancel" });
  const undo = () => confirm("Undo this run's writes? It can then not be resumed or retried.") && send({ verb: "undo" });
  return html`
    <fieldset class="controls" disabled=${isBusy} ...${ignoreRepeats}>
      ${isStopped && (run.has_decisions || run.status !== "waiting" || !run.has_questions) && html`
        <button onClick=${() => send({ verb: "resume" })}>Resume</button>`}
      ${canRetry && html`<button onClick=${() => send({ verb: "retry" })}>Retry failed steps</button>`}
      ${!run.is_over && html`<button onClick=${cancel}>Cancel run</button>`}
      ${run.can_undo && !run.is_live && html`<button onClick=${undo}>Undo writes</button>`}
      ${run.undone_by && html`<a href=${linkTo({ run: run.undone_by })}>Open its undo</a>`}
    </fieldset>
    <${Notice}>${error}<//>`;
}

// The signals and times that the run waits for.
export function Waits({ run }) {
  const describe = ({ step, signal, due_at }) => html`
    <code>${step}</code> ${signal === null ? "sleeps" : html`waits for the signal <code>${signal}</code>`}${due_at && ` until ${formatTime(due_at)}`}.`;
  return html`
    ${run.waits.slice(0, MAX_QUESTIONS).map((wait) => html`<${Notice} kind="waiting">${describe(wait)}<//>`)}
    <${Notice} kind="waiting">${run.expires_at && `Without a decision by ${formatTime(run.expires_at)}, an approval counts as rejected.`}<//>
    <${Notice} kind="waiting">${run.kept_signals.length > 0 && `No wait has taken these signals: ${run.kept_signals.join(", ")}`}<//>`;
}

// Why the run did not continue after the last action.
export function Remark({ run }) {
  const [remark, setRemark] = useState();
  useEffect(() => {
    const listen = (event) => setRemark(event.detail);
    addEventListener("acted", listen);
    return () => removeEventListener("acted", listen);
  }, []);
  return html`<${Notice} kind="waiting">${!run.is_over && !run.is_live && remark}<//>`;
}

export function Decision({ decision: { verdict, by, at, reason, reply, is_expiry } }) {
  const detail = is_expiry ? "nobody decided in time" : reason ?? reply;
  const rest = `${by ? ` by ${by}` : ""}${at ? `, ${formatTime(at)}` : ""}${detail ? `: ${detail}` : ""}`;
  return html`<span class="decision ${verdict}" title=${verdict + rest}><b>${verdict}</b>${rest}</span>`;
}

const Closed = ({ decision, error }) => html`
  <div class="closed">
    <span class="muted">${FORMS[decision.kind][0]}</span>${decision.step !== "plan" && html`<code>${decision.step}</code>`}
    <${Decision} decision=${decision} /><${Notice}>${error}<//>
  </div>`;

// Every question but an approval. One that this page has shown keeps its place, with who decided it.
export function Questions({ run }) {
  const shown = useRef(new Map()).current, open = run.questions.slice(0, MAX_QUESTIONS), hidden = run.questions.length - open.length;
  const decisions = new Map(run.decisions.map((decision) => [decision.number, decision]));
  for (const question of open) shown.set(question.number, question);
  const questions = [...shown.values()].filter((question) => open.includes(question) || decisions.has(question.number));
  const earlier = run.decisions.filter(({ number }) => !shown.has(number)).map((decision) => html`<${Closed} decision=${decision} />`);
  return html`
    ${questions.map((question) => html`
      <${Question} key=${question.number ?? 0} run=${run} question=${question} decision=${decisions.get(question.number)} />`)}
    <${Notice} kind="waiting">${hidden > 0 && `${count(hidden, "more question")} will follow.`}<//>
    ${earlier.length > 2 ? html`<details class="earlier"><summary>${earlier.length} earlier decisions</summary>${earlier}</details>` : earlier}`;
}

const FORMS = {
  review: ["Review the plan", Review],
  input: ["Input needed", Input],
  escalation: ["Guidance needed", Input],
  unknown: ["Outcome unknown", Unknown],
  limit: ["Limit reached", () => null],
};

function Question({ run, question, decision }) {
  const { send, isBusy, error } = useAction(run);
  const [isNew, setNew] = useState(true);
  useEffect(() => void setTimeout(() => setNew(false), READING_DELAY), []);
  const [title, Form] = FORMS[question.kind], step = html`<code>${question.step !== "plan" && question.step}</code>`;
  const decide = (action) => send({ question: question.number, ...action });
  const hasForm = canAct(run);
  if (decision) return html`<${Closed} decision=${decision} error=${error} />`;
  return html`
    <fieldset class="question" tabindex="-1" disabled=${isBusy || isNew} aria-label=${`${title}: ${question.step ?? ""}`} ...${ignoreRepeats}>
      <h2>${title} ${step}${isBusy && html`<span class="muted">sending…</span>`}</h2>
      <div class="prompt ${question.kind}">${question.text}</div>
      ${hasForm && html`<${Form} question=${question} decide=${decide} />`}
      ${hasForm && question.limit && html`<${Limit} limit=${question.limit} decide=${decide} />`}
      ${!hasForm && !snapshot && html`<a href=${linkTo({ run: run.id.split(".")[0] })}>Decide in the root run</a>`}
      <${Notice}>${error}<//>
    </fieldset>`;
}

const Field = ({ label, hint, value, onInput, isEdited }) => html`
  <label class="field">
    <span>${label} <small>${isEdited ? html`<b>edited</b>` : hint}</small></span>
    <textarea name=${label} rows=${Math.min(value.split("\n").length, 12)} spellcheck=${false} value=${value}
      onInput=${({ target }) => onInput(target.value)} />
  </label>`;

export function Rejection({ decide, onSkip, label = "Reject" }) {
  const [text, setText] = useState("");
  return html`
    ${onSkip && html`<button title="Leave this call out, and go on" onClick=${() => onSkip(text)}>Skip</button>`}
    <button onClick=${() => decide({ verb: "reject", text })}>${label}</button>
    <input placeholder="Reason (optional)" aria-label="Reason" value=${text}
      onInput=${({ target }) => setText(target.value)} />`;
}

function Review({ question, decide }) {
  const [text, setText] = useState(null);
  const isEdited = text !== null && text !== question.plan;
  return html`
    ${text !== null && html`<${Field} label="plan" value=${text} isEdited=${isEdited} onInput=${setText} />`}
    <div class="buttons">
      <button class="primary" onClick=${() => decide({ verb: "approve", text: isEdited ? text : null })}>
        Approve${isEdited ? " the edited plan" : question.choices.length ? " plan 1" : ""}
      </button>
      ${text === null && question.choices.map((choose) => html`<button onClick=${() => decide({ verb: "approve", choose })}>Approve plan ${choose}</button>`)}
      ${text === null && question.step === "plan" && html`<button onClick=${() => setText(question.plan)}>Edit</button>`}
      <${Rejection} decide=${decide} />
    </div>`;
}

function Input({ question, decide }) {
  const [text, setText] = useState("");
  const isEscalation = question.kind === "escalation";
  return html`
    <${Field} label=${isEscalation ? "guidance" : "answer"} hint=${question.type} value=${text} onInput=${setText} />
    <div class="buttons">
      <button class="primary" disabled=${isEscalation && !text.trim()} onClick=${() => decide({ verb: "answer", text })}>
        Answer
      </button>
      <${Rejection} decide=${decide} label=${isEscalation ? "Give up" : "Reject"} />
    </div>`;
}

function Unknown({ question, decide }) {
  const [text, setText] = useState("");
  return html`
    <${Field} label="result" hint=${`if it happened: ${question.type}`} value=${text} onInput=${setText} />
    <div class="buttons">
      <button onClick=${() => decide({ verb: "settle", outcome: "happened", text })}>It happened</button>
      <button onClick=${() => decide({ verb: "settle", outcome: "again" })}>It did not${question.is_of_undone_run ? "" : ": run it again"}</button>
      <button onClick=${() => decide({ verb: "settle", outcome: "skip" })}>Skip it</button>
    </div>`;
}

function Limit({ limit, decide }) {
  const [text, setText] = useState("");
  return html`
    <div class="buttons">
      <button disabled=${!text} onClick=${() => decide({ verb: "resume", limit: limit.name, text })}>Resume with this limit</button>
      <input inputmode="decimal" aria-label="New limit" value=${text}
        placeholder=${`${limit.name.replace("_", " ")}${limit.value === null ? "" : `, more than ${limit.value}`}`}
        onInput=${({ target }) => setText(target.value)} />
    </div>`;
}
