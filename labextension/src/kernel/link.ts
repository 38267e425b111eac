import { ISessionContext } from '@jupyterlab/apputils';
import { Kernel, KernelMessage } from '@jupyterlab/services';
import { UUID } from '@lumino/coreutils';
import { Signal } from '@lumino/signaling';

import { Connection } from './connection';
import { Action, Expectation, Move, Settings, State, TARGET, Ticketed } from './protocol';

const LOAD_TIME_MS = 1000;
const KNOCK_MS = 500;

/** Follows a notebook from kernel to kernel, and holds what its devwidget last said. */
export class Link {
  readonly changed = new Signal<this, void>(this);
  kernelKind: 'none' | 'python' | 'other' = 'none';
  /** Null unless devwidget is loaded and can be heard. */
  state: State | null = null;
  loading = false;
  /** A choice that was sent, but that the kernel has not read. */
  private _unread: Ticketed | null = null;
  private _problem: string | null = null;
  /** Of this kernel's life. It waits until devwidget can be heard. */
  private _expectation: Expectation | null = null;
  private _autosave = false;
  private _watch = false;
  /** Whether the last state had a checkpoint or an offer. Unlike the state, this outlasts a restart. */
  private _hadCheckpoint = false;
  private _kernel: Kernel.IKernelConnection | null = null;
  private _connection: Connection | null = null;
  private _knocking?: number;

  /** `isExpected` tells whether the notebook shows signs of using devwidget. */
  constructor(
    private readonly _session: ISessionContext,
    private readonly _isExpected: () => boolean,
  ) {
    _session.kernelChanged.connect(this._followKernel, this);
    _session.statusChanged.connect(this._onStatus, this);
    _session.connectionStatusChanged.connect(this._onConnectionStatus, this);
    _session.iopubMessage.connect(this._onMessage, this);
    window.addEventListener('pagehide', this._leave);
    this._followKernel();
  }

  get error(): string | null {
    return this._problem ?? this.state?.error ?? null;
  }

  get queued(): string | null {
    return this._unread?.action === 'switch' ? this._unread.spec : (this.state?.queued ?? null);
  }

  /** Whether the kernel is known not to have loaded devwidget. */
  get isAbsent(): boolean {
    return !this.state && !this.loading && Boolean(this._connection?.isAbsent);
  }

  /** Whether the cells that are queued will run before the choice that is. */
  get isBehindCells(): boolean {
    return this._unread !== null && this.loading && !this._watch;
  }

  get whyAbsent(): string | null {
    return this._connection?.whyAbsent ?? null;
  }

  /** For someone who is about to choose. */
  refresh(): void {
    this._load();
    this.send({ action: 'refresh' });
    this.expect();
  }

  expect(spec?: string): void {
    if (!this._expectation || (spec && spec !== this._expectation.spec)) {
      this._expectation = { action: 'expect', spec };
      if (this.state) {
        this.send(this._expectation);
      }
    }
  }

  /** Only for something that the user did, since a failure gets a banner. */
  private _load(): void {
    const connection = this._connection;
    if (this.state || this.loading || !connection) {
      return;
    }
    this.loading = true;
    this._problem = null;
    this.changed.emit();
    connection.load().then(problem => {
      if (problem && connection === this._connection) {
        this._clear(problem);
      }
    }, ignoreRestart);
  }

  choose(spec: string, settings?: Settings): void {
    this.move({ action: 'switch', spec, settings });
  }

  move(move: Move): void {
    this._deliver({ ...move, ticket: UUID.uuid4() });
  }

  private _deliver(choice: Ticketed): void {
    if (!this._connection) {
      return;
    }
    this._load();
    this._unread = choice;
    const connection = this._connection;
    connection.choose(choice).then(() => {
      if (this._unread === choice && connection === this._connection) {
        this._unread = null;
        this.changed.emit();
      }
    }, ignoreRestart);
    this.changed.emit();
  }

  send(action: Action): void {
    this._connection?.send(action);
  }

  /** The user's settings. `%device autosave` overrules the second in the kernel. */
  follow({ watch, autosave }: { watch: boolean; autosave: boolean }): void {
    if (autosave !== this._autosave) {
      this.send({ action: 'autosave', on: autosave });
    }
    this._watch = watch;
    this._autosave = autosave;
    this._look(true);
  }

  dismissError(): void {
    this._problem = null;
    this.send({ action: 'dismiss', id: null });
    this.changed.emit();
  }

  dispose(): void {
    this._leave();
    window.removeEventListener('pagehide', this._leave);
    Signal.clearData(this);
  }

  private readonly _leave = (): void => {
    this._connection?.end(true);
    this._connection = null;
  };

  private _followKernel(): void {
    const kernel = this._session.session?.kernel ?? null;
    if (kernel === this._kernel) {
      return; // JupyterLab 4.7 reports a restart as a change too
    }
    this._leave();
    this._kernel = kernel;
    this._hadCheckpoint = false;
    this.kernelKind = 'none';
    this._clear();
    const begin = (spec?: { language: string }): void => {
      if (kernel === this._kernel) {
        this.kernelKind = spec?.language.toLowerCase().startsWith('python') ? 'python' : 'other';
        this._startOver();
      }
    };
    // Asking the server would let a waiting cell go first.
    const known = kernel && this._session.specsManager.specs?.kernelspecs[kernel.name];
    if (known) {
      begin(known);
    } else {
      kernel?.spec.then(begin, console.warn);
    }
  }

  private _startOver(): void {
    this._connection?.end(false);
    this._connection = this._expectation = null;
    if (this._kernel && this.kernelKind === 'python') {
      this._connection = new Connection(this._kernel, {
        onState: state => this._take(state),
        onClosed: error => this._clear(error),
      });
    }
    this._clear();
    // JupyterLab announces a restart, and then forgets what has been sent so far.
    queueMicrotask(() => this._look(true));
  }

  /** With `mayOvertake`, it gets past a running cell if devwidget is likely to be there. */
  private _look(mayOvertake: boolean): void {
    const [kernel, connection] = [this._kernel, this._connection];
    const announce = (): void => this.changed.emit();
    // Only a kernel that has loaded devwidget can write a checkpoint, or offer the last kernel's.
    if (this._watch || this._autosave || this._hadCheckpoint) {
      // JupyterLab holds it back until the kernel is ready, and then sends it ahead of any cell.
      connection?.loadUnasked().then(announce, ignoreRestart);
    }
    if (kernel?.connectionStatus === 'connected' && !kernel.status.endsWith('restarting')) {
      connection?.look(mayOvertake && (this._watch || this._isExpected())).then(announce, ignoreRestart);
    }
  }

  private _take(state: State): void {
    if (!this.state && this._autosave) {
      this.send({ action: 'autosave', on: true });
    }
    if (!this.state && this._expectation) {
      this.send(this._expectation);
    }
    this.state = state;
    this._hadCheckpoint = Boolean(state.status.checkpoint ?? state.recovery);
    this.loading = false;
    this._problem = null;
    this.changed.emit();
  }

  private _clear(problem: string | null = null): void {
    this.state = this._unread = null;
    this.loading = false;
    this._problem = problem;
    this.changed.emit();
  }

  private _onStatus(_: unknown, status: Kernel.Status): void {
    if (status === 'dead') {
      this._connection?.end(false);
      this._connection = this._kernel = null;
      this.kernelKind = 'none';
      this._clear();
    } else if (status.endsWith('restarting')) {
      this._startOver();
    }
  }

  private _onConnectionStatus(_: unknown, status: Kernel.ConnectionStatus): void {
    if (status === 'connected') {
      this.send({ action: 'refresh' });
      this._look(true);
    } else {
      this.state = null; // whatever happens now goes unheard
      this.changed.emit();
    }
  }

  private _onMessage(_: unknown, message: KernelMessage.IMessage): void {
    const connection = this._connection;
    if (!connection) {
      return;
    }
    const type: string = message.header.msg_type;
    if (requestOf(message) === 'shutdown_request') {
      this._onShutdown(connection, message.header.session);
    } else if (type === 'status' || type === 'iopub_welcome') {
      this._onSignOfLife(connection, message);
    } else if (KernelMessage.isExecuteInputMsg(message) && message.content.code.includes(TARGET)) {
      // The cell that loads devwidget often goes on to a long switch, whose steps are worth showing.
      setTimeout(() => this._look(true), LOAD_TIME_MS);
    } else {
      connection.receive(message);
    }
  }

  /** This may be all that tells of another window's restart. */
  private _onShutdown(connection: Connection, session: string): void {
    connection.session ??= session;
    if (this.state) {
      connection.end(false);
      this._clear();
    }
    this._knockUntilReplaced(connection);
  }

  /** What a new kernel publishes is lost until the server listens again, and nothing says when that is. */
  private _knockUntilReplaced(connection: Connection): void {
    clearTimeout(this._knocking);
    this._knocking = window.setTimeout(() => {
      if (connection === this._connection) {
        connection.knock();
        this._knockUntilReplaced(connection);
      }
    }, KNOCK_MS);
  }

  private _onSignOfLife(connection: Connection, message: KernelMessage.IMessage): void {
    const { session } = message.header;
    if (connection.session && connection.session !== session) {
      // Another window has restarted the kernel. A choice since then was meant for the new one.
      const choice = this.state ? null : this._unread;
      this._startOver();
      if (choice) {
        this._deliver(choice);
      }
    } else if (!connection.session) {
      connection.session = session;
      this._look(true);
    } else if (requestOf(message) === 'execute_request' && isIdle(message)) {
      this._look(false);
    }
  }
}

function requestOf(message: KernelMessage.IMessage): string | undefined {
  return (message.parent_header as Partial<KernelMessage.IHeader>).msg_type;
}

function isIdle(message: KernelMessage.IMessage): boolean {
  return KernelMessage.isStatusMsg(message) && message.content.execution_state === 'idle';
}

/** A restart cancels the requests that are under way, and the next connection asks again. */
function ignoreRestart(reason: unknown): void {
  console.debug('devwidget:', reason);
}
