// How a learner has fared with the questions of one scene.

const OUTCOMES = { first: "right first time", later: "right after a hint", shown: "shown" };

export class Practice {
  /** `record` maps each question's key, "step.move", to an outcome or "missed". It is changed in place. */
  constructor(steps, record) {
    this.record = record;
    this.questions = steps.flatMap(({ moves }, step) =>
      moves.flatMap(({ asks }, move) => (asks ? [{ step, move, key: `${step}.${move}` }] : [])),
    );
  }

  get unanswered() {
    return this.questions.filter(({ key }) => !(this.record[key] in OUTCOMES));
  }

  /** Record the marker's verdict on a question, or "shown" if the learner asked for the answer. */
  note({ key }, verdict) {
    if (verdict === "right") this.record[key] = this.record[key] ? "later" : "first";
    if (verdict === "wrong") this.record[key] = "missed";
    if (verdict === "shown") this.record[key] = "shown";
  }

  reset() {
    for (const key of Object.keys(this.record)) delete this.record[key];
  }

  count(outcome) {
    return Object.values(this.record).filter((x) => x === outcome).length;
  }

  get tally() {
    return `${this.count("first") + this.count("later")} of ${this.questions.length} right`;
  }

  get summary() {
    if (!this.questions.length) return "There is nothing to practise at this level.";
    const counts = Object.entries(OUTCOMES).map(([outcome, words]) => [this.count(outcome), words]);
    const parts = [...counts, [this.unanswered.length, "skipped"]].filter(([count]) => count);
    return `Finished, with ${this.tally}: ${parts.map((part) => part.join(" ")).join(", ")}.`;
  }
}
