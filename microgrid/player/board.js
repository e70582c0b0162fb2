// The board beneath the graph, which shows the working of one step, its question and the feedback.

const MOST_IN_ONE_COLUMN = 4; // lines
const MEASURED_STEPS = 4;

const linesOf = (moves) => moves.flatMap((move) => move.lines ?? []);

export class Board {
  constructor(element) {
    this.element = element;
  }

  /** Show the working of a step's first `shown` moves, and the question of the next move, if any. */
  write({ title = "", moves }, shown) {
    const { element } = this;
    const question = moves[shown]?.question;
    const lines = [...linesOf(moves.slice(0, shown)), ...(question?.given ?? [])];
    element("title").innerHTML = title;
    element("working").innerHTML = lines.map((line) => `<p>${line}</p>`).join("");
    element("working").className = lines.length > MOST_IN_ONE_COLUMN ? "long" : "";
    element("question").hidden = !question;
    element("prompt").innerHTML = question?.prompt ?? "";
    element("answer").placeholder = question?.answer.length > 1 ? question.answer.map(() => "…").join(", ") : "";
    const board = element("board");
    element("working").classList.toggle("dense", board.scrollHeight > board.clientHeight);
  }

  /** Show the marker's feedback on an answer, and scroll it into view. */
  tell(verdict, message) {
    const [board, feedback] = [this.element("board"), this.element("feedback")];
    feedback.className = verdict;
    feedback.innerHTML = message;
    const busy = message || !this.element("question").hidden;
    board.scrollTop = busy ? board.scrollHeight : 0;
  }

  /** Make room for the longest steps, so that the graph stays still from one to the next. */
  reserve(steps) {
    const board = this.element("board");
    const length = ({ moves }) => linesOf(moves).join("").length + 200 * linesOf(moves).length;
    const longest = steps.map((step) => [length(step), step]).sort(([a], [b]) => b - a);
    board.style.removeProperty("--longest");
    const heights = longest.slice(0, MEASURED_STEPS).map(([, step]) => {
      this.write(step, step.moves.length);
      return this.element("lines").offsetHeight;
    });
    board.style.setProperty("--longest", `${Math.max(...heights)}px`);
  }
}
