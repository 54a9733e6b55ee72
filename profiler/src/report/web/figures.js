// Adds up stacks and calls for what the reader has chosen, as `analysis::Totals` does for the
// other reports. A test in the browser holds the two equal.

import { about, each, indices, measured, profile } from "#data";
import { sure } from "#dom";
import { originsOf, UNKNOWN } from "#hiding";
import { functionsAt, Tree } from "#tree";

/**
 * @typedef {{ cpu: number, blocked: number, preempted: number }} Times
 * @typedef {Times & {
 *   id: number, own: number, total: number, calls: number | null, samples: number,
 *   inherited: number, system: number,
 * }} Row `own` and `total` are seconds of the chosen metric, and the `Times` are totals.
 *   `inherited` is the part of the total in forks of the process that made the call.
 *   `system` is the part of `cpu` in system calls and faults.
 * @typedef {{ caller: number, callee: number, seconds: number, calls: number | null }} Arc
 * @typedef {{
 *   scope: number, metric: string, from: number, to: number, focus: number, hide: string,
 *   libraries: string, mine: boolean,
 * }} Choice
 */

/** @type {Record<string, (keyof Times)[]>} */
export const METRICS = {
  cpu: ["cpu"],
  wait: ["blocked", "preempted"],
  wall: ["cpu", "preempted", "blocked"],
};

/** With fewer, the calls that cross a window's edges would distort the time per call too much. */
const LEAST_CALLS_IN_WINDOW = 20;

/** Times in the address are rounded to this. */
const TICK = 1e-6;

/**
 * The first and the last slice that a stretch of time touches.
 * @param {number} from
 * @param {number} to
 * @returns {[number, number] | null}
 */
export function slicesOf(from, to) {
  const first = profile.slices.findIndex(([, end]) => end > from + TICK);
  const last = profile.slices.findLastIndex(([start]) => start < to - TICK);
  return first < 0 ? null : [first, Math.max(first, last)];
}

/** What depends only on which functions are hidden, and so outlasts most other choices. */
let grown = {
  key: "",
  tree: new Tree(),
  origins: /** @type {ReturnType<typeof originsOf>} */ (new Map()),
};

/**
 * @param {number} caller
 * @param {number} callee
 */
export function arcKey(caller, callee) {
  return caller * profile.names.length + callee;
}

/** What `analysis::TailCalls` has found. */
const TAIL_CALLS = {
  arcs: new Set(profile.tailCalls.arcs.map(([caller, callee]) => arcKey(caller, callee))),
  callees: new Set(profile.tailCalls.arcs.map(([, callee]) => callee)),
  functions: new Set(profile.tailCalls.functions),
};

/** @param {number} id Whether its total leaves out code that it jumps to. */
export function makesTailCall(id) {
  return TAIL_CALLS.functions.has(id);
}

/** @type {Pick<Choice, "focus" | "hide" | "libraries" | "mine">} */
const UNSTEERED = { focus: -1, hide: "", libraries: "", mine: false };

/** @param {import("#data").Kind} kind */
function isOnCpu(kind) {
  return kind === "cpu" || kind === "overhead";
}

export class Figures {
  /** The time in functions, or in the focus. */
  times = { cpu: 0, blocked: 0, preempted: 0 };
  /** The time in functions, whatever the focus. */
  allTimes = { cpu: 0, blocked: 0, preempted: 0 };
  /** The time spent counting calls, in the focus and whatever the focus. */
  overhead = 0;
  allOverhead = 0;
  samples = 0;
  /** By stack, its seconds of the chosen metric. */
  weights = new Float64Array(measured.stacks.length);
  /** @type {Map<number, Row>} */
  #rows = new Map();
  /** @type {Map<number, Arc>} */
  #arcs = new Map();
  #counted;

  /** @param {Choice} choice */
  constructor(choice) {
    this.scope = sure(measured.scopes[choice.scope]);
    this.tracks = new Set(this.scope.tracks);
    this.isEstimated = this.scope.estimates !== null;
    // Without stacks, nobody knows what ran under what.
    const { focus, hide, libraries, mine } = this.isEstimated ? UNSTEERED : choice;
    this.focus = focus;
    this.isMineOnly = mine;
    this.hiddenFunctions = new Set(indices(hide));
    this.hiddenModules = new Set(indices(libraries));
    this.hides = mine || hide !== "" || libraries !== "";
    this.metric = choice.metric;
    this.kinds = sure(METRICS[choice.metric]);
    const isWhole = choice.from < 0 && choice.to < 0;
    this.window = isWhole ? null : slicesOf(choice.from, choice.to < 0 ? Infinity : choice.to);
    const { countedModules, countedOnly } = this.scope;
    this.#counted = { modules: new Set(countedModules), only: countedOnly && new Set(countedOnly) };

    const key = `${mine} ${hide} ${libraries} ${this.hides ? focus : ""}`;
    if (grown.key !== key) {
      const hidden = profile.names.map((_, id) => this.isHidden(id));
      const isHidden = (/** @type {number} */ id) => hidden[id] === true;
      grown = {
        key,
        tree: Tree.ofStacks(isHidden),
        origins: this.hides ? originsOf(isHidden) : new Map(),
      };
    }
    this.tree = grown.tree;
    this.origins = grown.origins;
    this.inFocus = focus < 0 ? null : this.tree.below((id) => id === focus);
    const accounted = this.scope.tracks.map((track) => sure(measured.cpu[track]));
    if (choice.scope === 0) accounted.push(measured.otherCpu);
    const nanoseconds = accounted.reduce((sum, series) => sum + this.sum(series), 0);
    /** By node, the seconds of each kind in it and below it. */
    this.byNode = this.#addStacks(this.#worth(nanoseconds));
    this.#addNodes();
    /** The counted calls of all that is not hidden, whatever the focus. */
    this.calls = this.#addCalls();
    this.#addHiddenCallers();
    this.#addEstimates();
    /** Whether anything gives functions a time of the metric. If not, theirs is unknown. */
    this.hasTimes = this.samples > 0 || this.metric !== "cpu";

    // Chance can give one thread more samples than it had time.
    this.unsampled = Math.max(0, nanoseconds / 1e9 - this.allOverhead - this.allTimes.cpu);
    this.cpu = nanoseconds / 1e9;
    /** The program's own seconds of the metric, without the cost of counting. */
    this.program = this.secondsOf({ ...this.allTimes, cpu: this.allTimes.cpu + this.unsampled });
    /** The seconds that shares are of. */
    this.whole = focus < 0 ? this.program : this.secondsOf(this.times);

    const calls = (/** @type {Row | Arc} */ it) => it.calls ?? -1;
    /** The costliest first, here and in `arcs`. */
    this.functions = [...this.#rows.values()]
      .filter(({ id }) => about(id).isListed)
      .sort((a, b) => b.own - a.own || calls(b) - calls(a) || b.total - a.total || a.id - b.id);
    this.rows = new Map(this.functions.map((row) => [row.id, row]));
    this.arcs = [...this.#arcs.values()]
      .filter(({ caller, callee }) => this.rows.has(caller) || this.rows.has(callee))
      .sort((a, b) => b.seconds - a.seconds || calls(b) - calls(a));
  }

  /** @param {number} id */
  isHidden(id) {
    if (id === this.focus || id === profile.hiddenCode) return false;
    if (!this.hides) return false;
    const { module, isMine } = about(id);
    return (
      this.hiddenFunctions.has(id) || this.hiddenModules.has(module) || (this.isMineOnly && !isMine)
    );
  }

  /** @param {Arc} arc Whether it has the time of calls that are counted under a function between. */
  passesTailCall({ caller, callee, seconds, calls }) {
    const isInherited = this.hides && calls === 0 && TAIL_CALLS.callees.has(callee);
    return seconds > 0 && (isInherited || TAIL_CALLS.arcs.has(arcKey(caller, callee)));
  }

  /**
   * Who is shown as making the calls at a location, and where.
   * @param {number} site
   * @returns {import("#hiding").Origin}
   */
  originOf(site) {
    const caller = functionsAt(site).find((id) => !this.isHidden(id));
    if (caller !== undefined) return { caller, site };
    const origin = this.origins.get(sure(measured.locations[site])[0]) ?? UNKNOWN;
    return origin.site < 0 ? origin : this.originOf(origin.site);
  }

  /** @param {Row} row The mean time of a call, or 0 where times and calls do not belong together. */
  perCall({ id, calls, total, inherited }) {
    const isWhole =
      (this.focus < 0 || this.focus === id) && (!profile.isFocused || about(id).isFocus);
    const isCut =
      (this.window !== null || profile.isWindow) && (calls ?? 0) < LEAST_CALLS_IN_WINDOW;
    return calls && isWhole && !isCut && total - inherited > 1e-12
      ? (total - inherited) / calls
      : 0;
  }

  /** @param {number} id Whether its calls were counted. */
  isCounted(id) {
    const [{ module, isInstrumented }, { modules, only }] = [about(id), this.#counted];
    return isInstrumented && modules.has(module) && (only?.has(id) ?? true);
  }

  /** @param {number} slice */
  has(slice) {
    return !this.window || (slice >= this.window[0] && slice <= this.window[1]);
  }

  /** @param {import("#data").Series} series The sum of its amounts in the window. */
  sum(series) {
    let sum = 0;
    each(series, (slice, amount) => {
      if (this.has(slice)) sum += amount;
    });
    return sum;
  }

  /** @param {Times} times Those of the chosen metric, added up. */
  secondsOf(times) {
    return this.kinds.reduce((sum, kind) => sum + times[kind], 0);
  }

  /** @param {number} node The seconds of the chosen metric in it and below it. */
  secondsAt(node) {
    let sum = 0;
    for (const kind of this.kinds) sum += this.byNode[kind][node] ?? 0;
    return sum;
  }

  /** @param {number} id */
  callers(id) {
    return this.arcs.filter((arc) => arc.callee === id);
  }

  /** @param {number} id */
  callees(id) {
    return this.arcs.filter((arc) => arc.caller === id);
  }

  /** @param {number} id */
  #row(id) {
    let row = this.#rows.get(id);
    if (row) return row;
    const calls = this.isCounted(id) ? 0 : null;
    row = {
      id,
      calls,
      own: 0,
      total: 0,
      samples: 0,
      inherited: 0,
      cpu: 0,
      system: 0,
      blocked: 0,
      preempted: 0,
    };
    this.#rows.set(id, row);
    return row;
  }

  /**
   * @param {number} caller
   * @param {number} callee
   */
  #arc(caller, callee) {
    let arc = this.#arcs.get(arcKey(caller, callee));
    if (arc) return arc;
    arc = { caller, callee, seconds: 0, calls: this.isCounted(callee) ? 0 : null };
    this.#arcs.set(arcKey(caller, callee), arc);
    return arc;
  }

  /**
   * What a sampled second is worth. A window's samples can stand for more time than it had.
   * @param {number} accounted The nanoseconds of CPU time in the window.
   */
  #worth(accounted) {
    if (!this.window) return 1;
    let sampled = 0;
    for (const [track, , kind, , nanoseconds] of measured.stacks)
      if (isOnCpu(kind) && this.tracks.has(track)) sampled += this.sum(nanoseconds);
    return sampled > accounted ? accounted / sampled : 1;
  }

  /** @param {number} worth Of a sampled second. */
  #addStacks(worth) {
    const zeros = () => new Float64Array(this.tree.nodes.length);
    const byNode = { cpu: zeros(), system: zeros(), blocked: zeros(), preempted: zeros() };
    for (const [
      index,
      [track, , kind, , nanoseconds, samples, inherited, isSystem],
    ] of measured.stacks.entries()) {
      const measure = this.tracks.has(track) ? this.sum(nanoseconds) / 1e9 : 0;
      if (measure === 0) continue;
      const seconds = isOnCpu(kind) ? worth * measure : measure;
      const [leaf, count] = [sure(this.tree.leaves[index]), this.sum(samples)];
      if (kind === "overhead") this.allOverhead += seconds;
      else this.allTimes[kind] += seconds;
      if (this.inFocus && !this.inFocus[leaf.index]) continue;
      this.samples += count;
      if (kind === "overhead") {
        this.overhead += seconds;
        continue;
      }
      this.times[kind] += seconds;
      byNode[kind][leaf.index] = (byNode[kind][leaf.index] ?? 0) + seconds;
      if (isSystem && kind === "cpu")
        byNode.system[leaf.index] = (byNode.system[leaf.index] ?? 0) + seconds;
      const row = this.#row(leaf.id);
      row.samples += count;
      if (!this.kinds.includes(kind)) continue;
      row.own += seconds;
      this.weights[index] = seconds;
      for (const id of sure(measured.inherited[inherited]))
        if (!this.isHidden(id)) this.#row(id).inherited += seconds;
    }
    return byNode;
  }

  #addNodes() {
    const kinds = /** @type {const} */ (["cpu", "system", "preempted", "blocked"]);
    for (const { index, id, parent, isOutermost, isOutermostCall } of this.tree.nodes.toReversed())
      for (const kind of kinds) {
        const sums = this.byNode[kind];
        const isChosen = kind !== "system" && this.kinds.includes(kind);
        const seconds = sums[index] ?? 0;
        if (seconds === 0 || !parent) continue;
        sums[parent.index] = (sums[parent.index] ?? 0) + seconds;
        if (isOutermost) this.#row(id)[kind] += seconds;
        if (isOutermostCall) this.#arc(parent.id, id).seconds += isChosen ? seconds : 0;
      }
    for (const row of this.#rows.values()) row.total = this.secondsOf(row);
  }

  #addCalls() {
    let all = 0;
    /** @type {Arc[]} */
    const counted = [];
    for (const [track, site, entry, series] of measured.arcs) {
      const calls = this.tracks.has(track) ? this.sum(series) : 0;
      if (calls === 0) continue;
      const [callee] = sure(measured.locations[entry]);
      if (this.isHidden(callee)) continue;
      if (this.isCounted(callee)) all += calls;
      counted.push({ caller: this.originOf(site).caller, callee, calls, seconds: 0 });
    }
    // A count does not say what else was on the stack. So a focus has the arcs that its samples
    // show, and those of its own function.
    for (const { caller, callee, calls } of counted) {
      const isOwn = caller === this.focus || callee === this.focus;
      if (this.inFocus && !isOwn && !this.#arcs.has(arcKey(caller, callee))) continue;
      const [arc] = [this.#arc(caller, callee), this.#row(caller), this.#row(callee)];
      if (arc.calls !== null) arc.calls += calls ?? 0;
    }
    for (const { callee, calls } of counted) {
      const row = this.#rows.get(callee);
      if (row && row.calls !== null) row.calls += calls ?? 0;
    }
    // Calls that come from hidden code are in no other arc, though their time may be.
    const fromHidden = counted.filter(({ caller }) => caller === profile.hiddenCode);
    const untraced = new Set(fromHidden.map(({ callee }) => callee));
    for (const arc of this.#arcs.values()) if (untraced.has(arc.callee)) arc.calls ||= null;
    for (const [track, id] of this.inFocus ? [] : measured.timings)
      if (this.tracks.has(track) && !this.isHidden(id)) this.#row(id);
    return this.#counted.modules.size > 0 ? all : null;
  }

  /** Where all of a function's callers on a stack are hidden, hidden code has caused that time. */
  #addHiddenCallers() {
    for (const { index, id, parent } of this.tree.nodes) {
      if (parent !== this.tree.root || id < 0) continue;
      const arc = this.#arcs.get(arcKey(profile.hiddenCode, id));
      if (arc) arc.seconds += this.secondsAt(index);
    }
  }

  #addEstimates() {
    if (!this.scope.estimates || this.metric !== "cpu") return;
    for (const [id, cpu] of this.scope.estimates.totals) {
      const row = Object.assign(this.#row(id), { cpu });
      row.total = this.secondsOf(row);
      // It ran, so a gmon file that has no call of it has missed some.
      row.calls ||= null;
    }
    for (const [caller, callee, seconds] of this.scope.estimates.arcs)
      this.#arc(caller, callee).seconds = seconds;
  }
}
