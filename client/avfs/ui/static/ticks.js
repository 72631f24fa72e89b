// Which of a review's files are ticked: all of them or none, but for the exceptions. So a file that appears later follows the rest.

export class Ticks {
  /** The ticks of a workspace's id. They last as long as the tab, so that a reload does not tick a rejected file again. */
  constructor(id) {
    this.key = `ticks ${id}`;
    const { all = true, exceptions } = JSON.parse(sessionStorage.getItem(this.key) ?? "{}");
    this.all = all;
    this.exceptions = new Set(exceptions);
  }

  has(ref) {
    return this.all !== this.exceptions.has(ref);
  }

  set(refs, ticked) {
    for (const ref of refs) {
      if (ticked === this.all) this.exceptions.delete(ref);
      else this.exceptions.add(ref);
    }
    this.save();
  }

  setAll(ticked) {
    this.all = ticked;
    this.exceptions.clear();
    this.save();
  }

  save() {
    sessionStorage.setItem(this.key, JSON.stringify({ all: this.all, exceptions: [...this.exceptions] }));
  }

  /** The shorter of the two lists that the server takes. With neither, every file is ticked. */
  request(files) {
    const [only, skip] = [files.filter((ref) => this.has(ref)), files.filter((ref) => !this.has(ref))];
    return !skip.length || (this.all && skip.length < only.length) ? { skip: skip.join(" ") } : { only: only.join(" ") };
  }
}
