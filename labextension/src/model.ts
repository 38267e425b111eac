import { NotebookPanel } from '@jupyterlab/notebook';
import { Signal } from '@lumino/signaling';

import { Link } from './kernel/link';
import { TARGET } from './kernel/protocol';
import { storedSpec, storeSpec } from './metadata';
import { Options } from './options';

type Context = NotebookPanel['context'];

/** The device of one notebook. All views of that notebook share it. */
export class DeviceModel {
  readonly changed = new Signal<this, void>(this);
  readonly link: Link;
  private _lastSpec: string | null = null;

  constructor(
    private readonly _context: Context,
    readonly options: Options,
  ) {
    this.link = new Link(_context.sessionContext, () => this._usesDevwidget());
    this.link.changed.connect(this._onChange, this);
    options.changed.connect(this._followOptions, this);
    _context.model.metadataChanged.connect(() => this.changed.emit(), this);
    _context.disposed.connect(() => {
      this.link.dispose();
      Signal.clearData(this);
    });
    this._followOptions();
  }

  /** The spec that the notebook was last on, while its kernel has not chosen one. */
  get offer(): string | null {
    const { state, queued, kernelKind } = this.link;
    const decided = queued ?? state?.spec ?? state?.switching;
    return this.options.rememberDevice && kernelKind === 'python' && !decided
      ? storedSpec(this._context.model)
      : null;
  }

  private _followOptions(): void {
    this.link.setAutosave(this.options.autosave);
    this._onChange();
  }

  private _onChange(): void {
    const state = this.link.state;
    const spec = state?.spec ?? null;
    // Only a change within one kernel's life erases the spec: a new kernel is where it is needed.
    if (state && spec !== this._lastSpec && this.options.rememberDevice) {
      void this._context.ready.then(() => storeSpec(this._context.model, spec));
    }
    this._lastSpec = spec;
    this.changed.emit();
  }

  private _usesDevwidget(): boolean {
    const notebook = this._context.model;
    return (
      storedSpec(notebook) !== null ||
      notebook.defaultKernelName === TARGET ||
      Array.from(notebook.cells).some(cell => /devwidget|%device/.test(cell.sharedModel.getSource()))
    );
  }
}

export class DeviceModels {
  private readonly _models = new WeakMap<Context, DeviceModel>();

  constructor(private readonly _options: Options) {}

  of({ context }: NotebookPanel): DeviceModel {
    const model = this._models.get(context) ?? new DeviceModel(context, this._options);
    this._models.set(context, model);
    return model;
  }
}
