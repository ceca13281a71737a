// The searchable list of runs.
import { useEffect, useRef, useState } from "hooks";
import { formatTime } from "format";
import { html } from "html";
import { arrowNavigation, useKeys } from "keys";
import { Empty, Notice, StatusIcon } from "components";
import { linkTo } from "route";
import { useRuns } from "api";

const PAGE_SIZE = 50;
const STATUSES = ["waiting", "queued", "running", "completed", "failed", "crashed", "cancelled"];

// Return a value once it has stopped changing, since a search may read the whole store.
function useSettled(value) {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), 200);
    return () => clearTimeout(timer);
  }, [value]);
  return settled;
}

export function RunList({ selected }) {
  const [filter, setFilter] = useState({ q: "", status: "", limit: PAGE_SIZE });
  const { data, error } = useRuns({ ...filter, q: useSettled(filter.q) });
  const search = useRef();
  const updateFilter = ({ target }) => setFilter({ ...filter, [target.name]: target.value, limit: PAGE_SIZE });
  useKeys({ "/": () => search.current.focus() });
  return html`
    <nav class="runs" aria-label="Runs" onKeyDown=${arrowNavigation("input, a")}>
      <div class="filters">
        <input ref=${search} type="search" name="q" placeholder="Search runs" aria-label="Search runs"
          value=${filter.q} onInput=${updateFilter} />
        <select name="status" aria-label="Status" onChange=${updateFilter}>
          <option value="">all</option>
          ${STATUSES.map((status) => html`<option>${status}</option>`)}
        </select>
      </div>
      <${Notice}>${error}<//>
      <div class="scroll">
        ${data?.runs.map((run) => html`
          <a key=${run.id} href=${linkTo({ run: run.id })} aria-current=${run.id === selected}>
            <${StatusIcon} status=${run.status} />
            <span class="title">${run.title}</span>
            ${run.match && html`<code class="match">${run.match}</code>`}
            <span class="muted"><code>${run.id}</code>${formatTime(run.at)}</span>
          </a>`)}
        ${data?.has_more && html`
          <button class="more" onClick=${() => setFilter({ ...filter, limit: filter.limit * 2 })}>Show more</button>`}
        ${data?.runs.length === 0 && (filter.q || filter.status
          ? html`<${Empty} title="No run matches">The search covers goals, ids, tools, arguments and errors.<//>`
          : html`<${Empty} title="No runs yet">
              They will appear here, from <code>${data.store}</code>. Start one with <code>foreplan run</code>.
            <//>`)}
      </div>
    </nav>`;
}
