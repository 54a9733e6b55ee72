// Adds up stacks and calls for what the reader has chosen, as `analysis::Totals` does for the
// other reports. A test in the browser holds the two equal.

import { Amounts } from "#amounts";
import { about, each, indices, measured, profile } from "#data";
import { sure } from "#dom";
import { originsOf, UNKNOWN } from "#hiding";
import { arcKey, Ledger } from "#ledger";
import { measureOf, TIMES } from "#metrics";
import { Region } from "#regions";
import { functionsAt, Tree } from "#tree";

/**
 * A cost is an amount of the chosen metric, which for a time is in seconds.
 *
 * @typedef {{ cpu: number, blocked: number, preempted: number }} Times
 * @typedef {Times & {
 *   id: number, own: number, total: number, calls: number | null, samples: number,
 *   inherited: number, system: number,
 * }} Row `own` and `total` are costs, and the `Times` are totals.
 *   `inherited` is the part of the total in forks of the process that made the call.
 *   `system` is the part of `cpu` in system calls and faults.
 * @typedef {{ caller: number, callee: number, cost: number, calls: number | null }} Arc
 * @typedef {{
 *   track: number, origin: import("#hiding").Origin, callee: number, entry: number, calls: number,
 * }} Counted The calls of a function that is shown, from one place.
 * @typedef {{
 *   scope: number, region: number, metric: string, from: number, to: number, focus: number,
 *   hide: string, libraries: string, mine: boolean,
 * }} Choice
 */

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

/** What `analysis::TailCalls` has found. */
const TAIL_CALLS = {
  arcs: new Set(profile.tailCalls.arcs.map(([caller, callee]) => arcKey(caller, callee))),
  callees: new Set(profile.tailCalls.arcs.map(([, callee]) => callee)),
  functions: new Set(profile.tailCalls.functions),
  uncounted: new Set(profile.tailCalls.uncounted),
};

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
  /** By stack, its seconds of the chosen time. With a measure, that is CPU time. */
  weights = new Float64Array(measured.stacks.length);
  /** @type {import("#amounts").Flat[]} The samples of gmon files. */
  #unstacked = [];
  #counting;
  #ledger = new Ledger((id) => this.isCounted(id));

  /** @param {Choice} choice */
  constructor(choice) {
    this.scope = sure(measured.scopes[choice.scope]);
    this.tracks = new Set(this.scope.tracks);
    this.region = choice.region < 0 ? null : new Region(choice.region);
    this.isEstimated = this.scope.isEstimated;
    // Without stacks, nobody knows what ran under what.
    const { focus, hide, libraries, mine } = this.isEstimated ? UNSTEERED : choice;
    this.focus = focus;
    this.isMineOnly = mine;
    this.hiddenFunctions = new Set(indices(hide));
    this.hiddenModules = new Set(indices(libraries));
    this.hides = mine || hide !== "" || libraries !== "";
    this.metric = choice.metric;
    this.measure = measureOf(choice.metric);
    this.kinds = sure(TIMES.get(this.measure ? "cpu" : choice.metric));
    /** Whether all costs but a function's own are estimated from calls, for want of stacks. */
    this.hasEstimates = this.isEstimated || this.measure !== undefined;
    const isWhole = choice.from < 0 && choice.to < 0;
    this.window = isWhole ? null : slicesOf(choice.from, choice.to < 0 ? Infinity : choice.to);
    const { countedModules, countedOnly } = this.scope;
    this.#counting = {
      modules: new Set(countedModules),
      only: countedOnly && new Set(countedOnly),
    };

    const key = `${mine} ${hide} ${libraries} ${this.hides ? [focus, choice.region] : ""}`;
    if (grown.key !== key) {
      const hidden = profile.names.map((_, id) => this.isHidden(id));
      const isHidden = (/** @type {number} */ id) => hidden[id] === true;
      grown = {
        key,
        tree: Tree.ofStacks(isHidden),
        origins: this.hides ? originsOf(isHidden, this.region) : new Map(),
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
    /** The measures that were counted here. They are not kept by time. */
    this.amounts = this.window ? [] : this.#addAmounts();
    /** Those of the metric, or else the ones to show beside time. */
    this.costs = this.amounts.find(({ measure }) => measure === this.measure);
    this.beside = this.measure ? undefined : this.amounts[0];
    this.counted = this.#findCalls();
    /** The counted calls of all that is not hidden, whatever the focus. */
    this.calls = this.#addCalls();
    this.#addHiddenCallers();
    this.shares = this.#addEstimates();
    /** Whether anything gives functions a cost. If not, theirs is unknown. */
    this.hasCosts = this.measure ? Boolean(this.costs) : this.samples > 0 || this.metric !== "cpu";

    const sampled = this.allOverhead + this.allTimes.cpu;
    // Only its samples say how much time a region has.
    this.cpu = this.region ? sampled : nanoseconds / 1e9;
    // Chance can give one thread more samples than it had time.
    this.unsampled = Math.max(0, this.cpu - sampled);
    /** The program's own seconds, without the cost of counting: all, and those in the focus. */
    this.allSeconds = this.secondsOf({ ...this.allTimes, cpu: this.allTimes.cpu + this.unsampled });
    this.seconds = focus < 0 ? this.allSeconds : this.secondsOf(this.times);
    /** The cost that shares are of. */
    this.whole = this.measure ? (this.costs?.total ?? 0) : this.seconds;

    const calls = (/** @type {Row | Arc} */ counted) => counted.calls ?? -1;
    const amount = (/** @type {Row} */ { id }) => this.amounts[0]?.of(id) ?? -1;
    /** The costliest first, here and in `arcs`. */
    this.functions = [...this.#ledger.rows.values()]
      .filter(({ id }) => about(id).isListed)
      .sort(
        (a, b) =>
          b.own - a.own ||
          amount(b) - amount(a) ||
          calls(b) - calls(a) ||
          b.total - a.total ||
          a.id - b.id,
      );
    this.rows = new Map(this.functions.map((row) => [row.id, row]));
    this.arcs = [...this.#ledger.arcs.values()]
      .filter(({ caller, callee }) => this.rows.has(caller) || this.rows.has(callee))
      .sort((a, b) => b.cost - a.cost || calls(b) - calls(a));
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
  passesTailCall({ caller, callee, cost, calls }) {
    if (this.measure) return false;
    const isInherited = this.hides && calls === 0 && TAIL_CALLS.callees.has(callee);
    return cost > 0 && (isInherited || TAIL_CALLS.arcs.has(arcKey(caller, callee)));
  }

  /** @param {number} id Whether its total leaves out code that it jumps to. */
  makesTailCall(id) {
    return (this.measure ? TAIL_CALLS.uncounted : TAIL_CALLS.functions).has(id);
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

  /** @param {import("#hiding").Origin} origin The functions that it is in, the innermost first. */
  pathOf({ caller, site }) {
    return site < 0 ? [caller] : functionsAt(site).filter((id) => !this.isHidden(id));
  }

  /**
   * @param {number} track
   * @param {number} region The innermost one that was open.
   */
  hasCount(track, region) {
    return this.tracks.has(track) && (this.region?.hasCount(region) ?? true);
  }

  /**
   * @param {number} track
   * @param {number} frame
   */
  hasStack(track, frame) {
    return this.tracks.has(track) && (this.region?.hasStack(frame) ?? true);
  }

  /** @param {number} id Whether its own cost is known. */
  hasCost(id) {
    return this.hasCosts && (this.costs?.covers(id) ?? true);
  }

  /** @param {Amounts} amounts The user time that was sampled in code where they were not counted. */
  uncountedSeconds(amounts) {
    let sum = 0;
    for (const [stack, [, frame, , , , , , isSystem]] of measured.stacks.entries()) {
      const [id] = sure(measured.locations[sure(measured.frames[frame])[0]]);
      if (!isSystem && !amounts.covers(id)) sum += sure(this.weights[stack]);
    }
    return sum;
  }

  /** @param {Counted} counted What they are taken to have cost, where no stack says. */
  estimate({ track, origin, callee, calls }) {
    if (!this.shares || !this.#lacksStacks(track)) return 0;
    return calls * this.shares.perCall(sure(this.pathOf(origin).at(-1)), callee);
  }

  /** @param {Row} row The mean cost of a call, or 0 where costs and calls do not belong together. */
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
    const [{ module, isInstrumented }, { modules, only }] = [about(id), this.#counting];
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

  /** @param {Times} times Those of the chosen time, added up. */
  secondsOf(times) {
    return this.kinds.reduce((sum, kind) => sum + times[kind], 0);
  }

  /** @param {number} node The cost that stacks show in it and below it. */
  costAt(node) {
    let sum = 0;
    for (const kind of this.measure ? [] : this.kinds) sum += this.byNode[kind][node] ?? 0;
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
      [track, frame, kind, , nanoseconds, samples, inherited, isSystem],
    ] of measured.stacks.entries()) {
      const sampled = this.hasStack(track, frame) ? this.sum(nanoseconds) / 1e9 : 0;
      if (sampled === 0) continue;
      const seconds = isOnCpu(kind) ? worth * sampled : sampled;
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
      const row = this.#ledger.row(leaf.id);
      row.samples += count;
      if (this.kinds.includes(kind)) this.weights[index] = seconds;
      if (sure(measured.tracks[track]).isEstimated) {
        const [site] = sure(measured.frames[frame]);
        this.#unstacked.push({ location: site, site, path: functionsAt(site), cost: seconds });
        continue;
      }
      byNode[kind][leaf.index] = (byNode[kind][leaf.index] ?? 0) + seconds;
      if (isSystem && kind === "cpu")
        byNode.system[leaf.index] = (byNode.system[leaf.index] ?? 0) + seconds;
      if (this.measure || !this.kinds.includes(kind)) continue;
      row.own += seconds;
      for (const id of sure(measured.inherited[inherited]))
        if (!this.isHidden(id)) this.#ledger.row(id).inherited += seconds;
    }
    return byNode;
  }

  #addNodes() {
    const kinds = /** @type {const} */ (["cpu", "system", "preempted", "blocked"]);
    for (const { index, id, parent, isOutermost, isOutermostCall } of this.tree.nodes.toReversed())
      for (const kind of kinds) {
        const sums = this.byNode[kind];
        const seconds = sums[index] ?? 0;
        if (seconds === 0 || !parent) continue;
        sums[parent.index] = (sums[parent.index] ?? 0) + seconds;
        if (isOutermost) this.#ledger.row(id)[kind] += seconds;
        if (this.measure) continue;
        const cost = kind !== "system" && this.kinds.includes(kind) ? seconds : 0;
        if (isOutermost) this.#ledger.row(id).total += cost;
        if (isOutermostCall) this.#ledger.arc(parent.id, id).cost += cost;
      }
  }

  #addAmounts() {
    const all = this.scope.coverages.flatMap((coverage, index) =>
      coverage ? [new Amounts(this, index, coverage)] : [],
    );
    for (const { own } of this.inFocus ? [] : all)
      for (const id of own.keys()) this.#ledger.row(id);
    return all;
  }

  #findCalls() {
    /** @type {Counted[]} */
    const counted = [];
    for (const [track, site, entry, series, region] of measured.arcs) {
      const calls = this.hasCount(track, region) ? this.sum(series) : 0;
      const [callee] = sure(measured.locations[entry]);
      if (calls > 0 && !this.isHidden(callee))
        counted.push({ track, origin: this.originOf(site), callee, entry, calls });
    }
    return counted;
  }

  #addCalls() {
    // A count does not say what else was on the stack. So a focus has the arcs that its samples
    // show, and those of its own function.
    for (const { origin, callee, calls } of this.counted) {
      const isOwn = origin.caller === this.focus || callee === this.focus;
      if (this.inFocus && !isOwn && !this.#ledger.arcs.has(arcKey(origin.caller, callee))) continue;
      const arc = this.#ledger.arc(origin.caller, callee);
      if (arc.calls !== null) arc.calls += calls;
      this.#ledger.row(origin.caller);
      this.#ledger.row(callee);
    }
    let all = 0;
    for (const { callee, calls } of this.counted) {
      const row = this.#ledger.rows.get(callee);
      if (row && row.calls !== null) row.calls += calls;
      if (this.isCounted(callee)) all += calls;
    }
    // Calls that come from hidden code are in no other arc, though their time may be.
    const fromHidden = this.counted.filter(({ origin }) => origin.caller === profile.hiddenCode);
    const untraced = new Set(fromHidden.map(({ callee }) => callee));
    for (const arc of this.#ledger.arcs.values()) if (untraced.has(arc.callee)) arc.calls ||= null;
    for (const { track, id } of this.inFocus || this.region ? [] : measured.timings)
      if (this.tracks.has(track) && !this.isHidden(id)) this.#ledger.row(id);
    // It ran, so a gmon file that has no call of it has missed some.
    if (this.isEstimated) for (const row of this.#ledger.rows.values()) row.calls ||= null;
    return this.#counting.modules.size > 0 ? all : null;
  }

  /** Where all of a function's callers on a stack are hidden, hidden code has caused that time. */
  #addHiddenCallers() {
    for (const { index, id, parent } of this.tree.nodes) {
      if (parent !== this.tree.root || id < 0) continue;
      const arc = this.#ledger.arcs.get(arcKey(profile.hiddenCode, id));
      if (arc) arc.cost += this.costAt(index);
    }
  }

  /** @param {number} track Whether it has no stacks of the metric. */
  #lacksStacks(track) {
    return this.measure !== undefined || sure(measured.tracks[track]).isEstimated;
  }

  #addEstimates() {
    if (!this.hasEstimates || !this.kinds.includes("cpu")) return null;
    const own = this.measure ? (this.costs?.places ?? []) : this.#unstacked;
    const arcs = this.counted
      .filter(({ track }) => this.#lacksStacks(track))
      .map(({ origin, callee, calls }) => ({ path: this.pathOf(origin), callee, calls }));
    return this.#ledger.addEstimates(own, arcs, !this.measure);
  }
}
